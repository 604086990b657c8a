#include "base/strings.h"
#include "commands/command.h"

namespace burnish {
namespace {

// Ours, and theirs.
constexpr std::pair<const char*, const char*> kForeignKeys[] = {
    {"model.name", "base_model model_name model_name_or_path model_id pretrained_model_name_or_path"},
    {"model.revision", "model_revision revision_of_model"},
    {"model.tokenizer", "tokenizer_config tokenizer_name"},
    {"model.chat_template", "template chat_template_path chat_template_jinja"},
    {"model.quantization=nf4",
     "load_in_4bit load_in_8bit quantization_bit quant_bits bnb_4bit_quant_type qlora"},
    {"model.lora_rank", "r lora_r rank lora_dim"},
    {"model.lora_alpha", "alpha"},
    {"model.lora_dropout", "dropout"},
    {"model.lora_targets", "target_modules lora_target_modules lora_target lora_target_linear"},
    {"model.use_rslora", "peft_use_rslora"},
    {"model.use_dora", "peft_use_dora"},
    {"model.tuning=full", "full_finetuning finetuning_type fine_tune_type"},
    {"model.modules_to_save", "lora_modules_to_save additional_target"},
    {"model.new_tokens", "tokens add_tokens new_special_tokens"},
    {"adapter", "adapter_name_or_path adapter_path adapters lora_model_dir"},
    {"precision=auto", "bf16"},
    {"precision=fp16", "fp16"},
    {"precision", "dtype torch_dtype"},
    {"seed", "random_state"},
    {"system", "system_prompt default_system default_system_message"},
    {"resume", "resume_from_checkpoint auto_resume_from_checkpoints"},
    {"data.dataset", "datasets dataset_name dataset_path train_dataset train_file data_files dataset_mixer"},
    {"data.subset", "dataset_config dataset_config_name"},
    {"data.split", "dataset_train_split train_on_split"},
    {"data.limit", "max_samples max_train_samples"},
    {"data.eval_dataset", "test_datasets val_dataset validation_file"},
    {"data.eval_split", "dataset_test_split"},
    {"data.eval_fraction", "val_set_size val_size test_size split_dataset_ratio"},
    {"data.max_length",
     "sequence_len seq_len max_seq_length max_seq_len cutoff_len block_size model_max_length"},
    {"data.truncation", "truncation_mode truncation_strategy excess_length_strategy"},
    {"data.text_column", "dataset_text_field text_field"},
    {"data.text_template", "formatting_func"},
    {"data.prompt_column", "field_instruction"},
    {"data.completion_column", "field_output"},
    {"data.train_on=all", "train_on_inputs train_on_prompt"},
    {"data.train_on=responses",
     "completion_only_loss assistant_only_loss train_on_responses_only mask_prompt"},
    {"data.packing", "sample_packing neat_packing"},
    {"data.template_variables", "chat_template_kwargs"},
    {"data.template_variables.enable_thinking", "enable_thinking"},
    {"data.cache_dir", "dataset_prepared_path tokenized_path"},
    {"training.num_batches", "max_steps iters num_steps steps"},
    {"training.num_epochs", "num_train_epochs epochs"},
    {"training.micro_batch_size", "per_device_train_batch_size train_batch_size batch_size"},
    {"training.recompute=true", "gradient_checkpointing use_gradient_checkpointing grad_checkpoint"},
    {"training.eval_interval_steps", "eval_steps eval_strategy evals_per_epoch steps_per_eval"},
    {"training.save_interval_steps", "save_steps save_strategy saves_per_epoch save_every"},
    {"training.max_checkpoints_to_keep", "save_total_limit"},
    {"training.keep_best=true", "load_best_model_at_end"},
    {"training.best_by", "metric_for_best_model"},
    {"training.num_workers",
     "dataset_num_proc dataset_processes preprocessing_num_workers dataloader_num_workers"},
    {"optimizer.name", "optim"},
    {"optimizer.learning_rate", "lr"},
    {"optimizer.beta1", "adam_beta1"},
    {"optimizer.beta2", "adam_beta2"},
    {"optimizer.epsilon", "adam_epsilon"},
    {"scheduler.name", "lr_scheduler lr_scheduler_type"},
    {"generation.max_generation_steps", "max_new_tokens max_completion_length max_tokens"},
    {"teacher", "teacher_model teacher_model_name_or_path"},
    {"tools.max_turns", "max_tool_calling_iterations"},
    {"grpo.rewards", "reward_funcs"}};

}  // namespace

std::map<std::string, std::string> foreign_keys() {
  std::map<std::string, std::string> keys;
  for (const auto& [ours, theirs] : kForeignKeys) {
    for (const auto& name : split_at(theirs, " ")) keys.emplace(name, ours);
  }
  return keys;
}

}  // namespace burnish
