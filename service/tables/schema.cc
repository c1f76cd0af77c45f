#include "service/tables/schema.h"

#include <array>

#include "service/store/store.h"

namespace stepscope {
namespace {

// Once released, a migration never changes: add another.
constexpr char kFormat1[] = R"sql(
CREATE TABLE globals (
  next_run_id BIGINT NOT NULL,
  aged_us BIGINT NOT NULL,
  expired_us BIGINT NOT NULL,
  probes BIGINT NOT NULL);
INSERT INTO globals VALUES (1, 0, 0, 0);

CREATE TABLE runs (
  id BIGINT PRIMARY KEY,
  model BYTEA NOT NULL,
  name BYTEA NOT NULL,
  claimed_until_us BIGINT NOT NULL,
  state BYTEA NOT NULL,
  UNIQUE (model, name));

CREATE TABLE deleted_runs (id BIGINT PRIMARY KEY);

CREATE TABLE workers (
  run_id BIGINT NOT NULL,
  name BYTEA NOT NULL,
  state BYTEA NOT NULL,
  PRIMARY KEY (run_id, name));

CREATE TABLE backlogs (
  run_id BIGINT NOT NULL,
  worker_id BIGINT NOT NULL,
  weight BIGINT NOT NULL,
  since_us BIGINT NOT NULL,
  PRIMARY KEY (run_id, worker_id));

CREATE TABLE streams (
  model BYTEA NOT NULL,
  run BYTEA NOT NULL,
  worker BYTEA NOT NULL,
  id BYTEA NOT NULL,
  used_us BIGINT NOT NULL,
  sequences BYTEA NOT NULL,
  PRIMARY KEY (model, run, worker, id));

CREATE TABLE batches (
  writer BIGINT PRIMARY KEY,
  number BIGINT NOT NULL,
  used_us BIGINT NOT NULL);

CREATE TABLE chunks (
  run_id BIGINT NOT NULL,
  number BIGINT NOT NULL,
  kind BIGINT NOT NULL,
  data BYTEA NOT NULL,
  PRIMARY KEY (run_id, number));

CREATE TABLE cost_graphs (
  run_id BIGINT NOT NULL,
  worker_id BIGINT NOT NULL,
  time_us BIGINT NOT NULL,
  step BIGINT NOT NULL,
  data BYTEA NOT NULL,
  PRIMARY KEY (run_id, worker_id));

CREATE TABLE records (
  run_id BIGINT NOT NULL,
  worker_id BIGINT NOT NULL,
  serial BIGINT NOT NULL,
  time_us BIGINT NOT NULL,
  warmup BIGINT NOT NULL,
  head BYTEA NOT NULL,
  events BYTEA NOT NULL,
  -- With the time, so that a query passes over others without reading them.
  PRIMARY KEY (run_id, worker_id, serial, time_us));
CREATE INDEX records_by_serial ON records (run_id, warmup, serial);

CREATE TABLE calculators (
  run_id BIGINT NOT NULL,
  worker_id BIGINT NOT NULL,
  level BIGINT NOT NULL,
  start_us BIGINT NOT NULL,
  data BYTEA NOT NULL,
  PRIMARY KEY (run_id, worker_id, level, start_us));
CREATE INDEX calculators_by_age ON calculators (level, start_us, worker_id);

CREATE TABLE summaries (
  run_id BIGINT NOT NULL,
  level BIGINT NOT NULL,
  start_us BIGINT NOT NULL,
  worker_id BIGINT NOT NULL,
  data BYTEA NOT NULL,
  PRIMARY KEY (run_id, level, start_us, worker_id));

CREATE TABLE step_blocks (
  run_id BIGINT NOT NULL,
  minute_us BIGINT NOT NULL,
  worker_id BIGINT NOT NULL,
  serial BIGINT NOT NULL,
  data BYTEA NOT NULL,
  PRIMARY KEY (run_id, minute_us, worker_id, serial));
)sql";

constexpr char kFormat2[] = R"sql(
ALTER TABLE globals ADD COLUMN minutes_from_us BIGINT NOT NULL DEFAULT 0;
ALTER TABLE globals ADD COLUMN hours_from_us BIGINT NOT NULL DEFAULT 0;
ALTER TABLE globals ADD COLUMN worker_hours_from_us BIGINT NOT NULL DEFAULT 0;

CREATE TABLE kept_traces (
  run_id BIGINT NOT NULL,
  worker_id BIGINT NOT NULL,
  day_us BIGINT NOT NULL,
  data BYTEA NOT NULL,
  PRIMARY KEY (run_id, worker_id, day_us));

CREATE TABLE kept_steps (
  run_id BIGINT NOT NULL,
  worker_id BIGINT NOT NULL,
  serial BIGINT NOT NULL,
  time_us BIGINT NOT NULL,
  head BYTEA NOT NULL,
  events BYTEA NOT NULL,
  PRIMARY KEY (run_id, worker_id, serial, time_us));

CREATE TABLE kept_step_lists (run_id BIGINT PRIMARY KEY, data BYTEA NOT NULL);

CREATE TABLE collectives (
  run_id BIGINT NOT NULL,
  worker_id BIGINT NOT NULL,
  serial BIGINT NOT NULL,
  number BIGINT NOT NULL,
  time_us BIGINT NOT NULL,
  draw BIGINT NOT NULL,
  data BYTEA NOT NULL,
  PRIMARY KEY (run_id, worker_id, serial));
CREATE INDEX collectives_by_step ON collectives (run_id, number, time_us);

CREATE TABLE last_words (
  run_id BIGINT NOT NULL,
  start_us BIGINT NOT NULL,
  worker_id BIGINT NOT NULL,
  kind BIGINT NOT NULL,
  time_us BIGINT NOT NULL,
  data BYTEA NOT NULL,
  PRIMARY KEY (run_id, start_us, worker_id, kind));

CREATE TABLE notices (
  run_id BIGINT NOT NULL,
  event BYTEA NOT NULL,
  time_us BIGINT NOT NULL,
  due_us BIGINT NOT NULL,
  data BYTEA NOT NULL,
  PRIMARY KEY (run_id, event));
CREATE INDEX notices_by_due ON notices (due_us);

CREATE TABLE conversions (format BIGINT PRIMARY KEY);
INSERT INTO conversions SELECT 2 FROM globals WHERE next_run_id > 1;
)sql";

constexpr std::array kMigrations = {Migration{kFormat1},
                                    Migration{kFormat2, ConvertFormat1}};

}  // namespace

Migrations SchemaMigrations() { return kMigrations; }

}  // namespace stepscope
