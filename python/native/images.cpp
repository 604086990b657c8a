#include "native/images.h"

#include "native/bindings.h"

namespace burnish::python {
namespace {

std::shared_ptr<PictureStore> store_for(const ImageSupport& images, std::optional<int64_t> most_tokens) {
  if (!images.processor) throw InputError("there is an image, but {}", images.why_none);
  return std::make_shared<PictureStore>(images.processor->bounded(most_tokens));
}

// `model` is a folder with its configs. A tokenizer may outlive that.
void open_images(ImageFiles* self, const fs::path& model, const TextFiles& text) {
  ImageFiles files;
  if (is_folder(model)) {
    Repository repository = open_repository(model.string(), "main", {});
    files = read_image_files(repository, text.tokenizer);
  }
  new (self) ImageFiles(std::move(files));
}

std::string text_of_image(const ImageFiles& images, const fs::path& file,
                          std::optional<int64_t> most_tokens) {
  const Picture picture = store_for(images, most_tokens)->add_file(file);
  return picture.processor().text_of(picture.facts.tiling);
}

void save_processor(ImageFiles images, const fs::path& folder, std::optional<int64_t> most_tokens) {
  images.trained_bound = most_tokens;
  images.save(folder);
}

}  // namespace

JobImages::~JobImages() {
  if (!is_within_another_) model_.forget_images();
}

Prompt JobImages::read(const GivenPrompt& given) {
  const auto& [ids, files] = given;
  const ImageSupport images = model_.text() ? ImageSupport(model_.text()->images) : ImageSupport();
  if (files.empty() && images.processor && std::ranges::count(ids, images.processor->placeholder_id) > 0)
    throw InputError(
        "the ids have {}, and no image came with them. Pass on all that the processor returned, as in "
        "generate(**inputs)",
        images.processor->placeholder);
  Pictures pictures;
  for (const fs::path& file : files)
    pictures.push_back(std::make_shared<Picture>(store_for(images, most_tokens_)->add_file(file)));
  Prompt prompt(ids, find_image_runs(ids, pictures));
  ImageDemand demand;
  demand.add(prompt.images);
  model_.expect_images(demand);
  return prompt;
}

void bind_images(nb::module_& module) {
  const auto text_in = [](std::string ImageProcessor::*field) {
    return [field](const ImageFiles& self) { return (*store_for(self, std::nullopt)).processor().*field; };
  };
  nb::class_<ImageFiles>(module, "Images")
      .def("__init__", open_images)
      .def_prop_ro("are_taken", [](const ImageFiles& self) { return self.processor.has_value(); })
      .def_prop_ro("placeholder", text_in(&ImageProcessor::placeholder))
      .def_prop_ro("marker", text_in(&ImageProcessor::marker))
      .def_prop_ro("part", text_in(&ImageProcessor::part))
      .def("text_of", text_of_image, nb::arg(), nb::arg().none())
      .def("save", save_processor, nb::arg(), nb::arg().none());
}

}  // namespace burnish::python
