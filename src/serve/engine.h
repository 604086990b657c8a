#pragma once

#include <list>

#include "base/stopwatch.h"
#include "serve/metrics.h"
#include "serve/response.h"

namespace burnish::serve {

// A request, from its arrival until it is answered.
struct Ticket {
  std::shared_ptr<http::Reply> reply;
  Stopwatch waited;
};

// Keeps a generator's batch full with the answers of many orders. It is for one thread.
class Engine {
 public:
  // Both must outlive it.
  Engine(Generator& generator, ServerMetrics& metrics, Log log)
      : generator_(generator), metrics_(metrics), log_(std::move(log)) {}

  void add(Order order, Ticket ticket);
  int64_t size() const { return std::ssize(jobs_); }
  // One pass.
  void step();
  void fail_all(const http::Response& error);

 private:
  struct Job {
    Job(Order own_order, Ticket own_ticket) : order(std::move(own_order)), ticket(std::move(own_ticket)) {}

    Order order;
    Ticket ticket;
    Responder response{order, *ticket.reply};
    int64_t started = 0;
    int64_t finished = 0;
    int64_t tokens = 0;
    std::optional<double> seconds_to_first_token;
  };
  using JobPlace = std::list<Job>::iterator;

  struct Running {
    Running(Generator& generator, int64_t id, JobPlace own_job)
        : job(own_job), index(job->started++), answer(generator, id, job->order, index) {}

    JobPlace job;
    int64_t index;
    ServedAnswer answer;
  };

  void fill_batch();
  void take(const Draw& draw);
  void fail(JobPlace job, const http::Response& error);
  void drop(JobPlace job);

  Generator& generator_;
  ServerMetrics& metrics_;
  Log log_;
  std::list<Job> jobs_;                 // oldest first
  std::map<int64_t, Running> running_;  // by their sequences' ids
  int64_t next_id_ = 0;
};

}  // namespace burnish::serve
