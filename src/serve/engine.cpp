#include "serve/engine.h"

namespace burnish::serve {

void Engine::add(Order order, Ticket ticket) { jobs_.emplace_back(std::move(order), std::move(ticket)); }

void Engine::drop(JobPlace job) {
  std::erase_if(running_, [&](const auto& entry) { return entry.second.job == job; });
  jobs_.erase(job);
}

void Engine::fail(JobPlace job, const http::Response& error) {
  metrics_.count_status(error.status);
  job->response.fail(error);
  drop(job);
}

void Engine::fail_all(const http::Response& error) {
  while (!jobs_.empty()) fail(jobs_.begin(), error);
}

// A free place goes to the order with the fewest answers running, and none takes over three quarters of the
// batch. So a large n keeps nobody waiting.
void Engine::fill_batch() {
  const int64_t places = generator_.limits().sequences;
  const int64_t most = places - places / 4;
  const auto running_of = [&](const Job& job) {
    return job.started < job.order.answers() ? job.started - job.finished : most;
  };
  while (std::ssize(running_) < places) {
    const auto job = std::ranges::min_element(jobs_, {}, running_of);
    if (job == jobs_.end() || running_of(*job) >= most) return;
    try {
      const int64_t id = next_id_++;
      running_.try_emplace(id, generator_, id, job);
    } catch (const InputError& error) {
      fail(job, error_response(error));
    }
  }
}

void Engine::take(const Draw& draw) {
  const auto found = running_.find(draw.id);
  if (found == running_.end()) return;  // another answer of its order has failed
  const auto job = found->second.job;
  ServedAnswer& answer = found->second.answer;
  if (!job->seconds_to_first_token) job->seconds_to_first_token = job->ticket.waited.seconds();
  try {
    answer.push(draw);
  } catch (const std::exception& error) {
    return fail(job, error_response(error));
  }
  if (job->order.request.streams || answer.is_finished()) {
    if (const AnswerPiece news = answer.take_news(); !news.is_empty())
      job->response.add(found->second.index, news);
  }
  if (!answer.is_finished()) return;
  job->tokens += answer.tokens();
  running_.erase(found);
  if (++job->finished < job->order.answers()) return;
  metrics_.count_answered({job->order.model->name, job->response.prompt_tokens(), job->tokens,
                           *job->seconds_to_first_token, job->ticket.waited.seconds()});
  job->response.finish(job->tokens);
  drop(job);
}

void Engine::step() {
  for (auto next = jobs_.begin(); next != jobs_.end();) {
    const auto job = next++;
    if (!job->ticket.reply->is_gone()) continue;
    metrics_.count_status(ServerMetrics::kClientLeft);
    drop(job);
  }
  fill_batch();
  try {
    const std::vector<Draw> draws = generator_.step();
    metrics_.set_work(generator_.counts());  // first, so that a client that has its answer finds it counted
    for (const Draw& draw : draws) take(draw);
  } catch (const NonFiniteLogits& error) {
    log_.warn("{}. The requests that were running have failed", error.what());
    while (!running_.empty()) fail(running_.begin()->second.job, error_response(error));
    generator_.reset();
  }
  metrics_.set_running(std::ssize(running_));
}

}  // namespace burnish::serve
