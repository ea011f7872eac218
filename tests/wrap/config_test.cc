#include "supervisor/base/config/config_file.h"
#include "supervisor/base/config/values.h"
#include "tests/wrap/scratch.h"

namespace supervise::supervisor {
namespace {

using namespace std::chrono_literals;

TEST(Values, ReadsSizesDurationsAndIntervals) {
  EXPECT_EQ(parse_size("512M"), 512U << 20U);
  EXPECT_EQ(parse_size(" 1.5 GiB"), 3U << 29U);
  EXPECT_EQ(parse_size("2g"), parse_size("2147483648"));
  EXPECT_EQ(parse_duration("500ms"), 500ms);
  EXPECT_EQ(parse_duration("1h30m"), 90min);
  EXPECT_EQ(parse_duration("2.5"), 2500ms);
  EXPECT_EQ(std::get<Steps>(parse_interval("50")).count, 50);
  EXPECT_EQ(std::get<std::chrono::milliseconds>(parse_interval("5m")), 5min);
  EXPECT_TRUE(std::holds_alternative<Automatic>(parse_interval("Auto")));
}

TEST(Values, RefusesWhatItCannotBeSureOf) {
  for (const auto* text : {"", "-1G", "0", "1,5G", "1e9", "2X", "G", "1G2", "99999999P"})
    EXPECT_THROW(parse_size(text), Error) << text;
  for (const auto* text : {"", "-5s", "1h30", "soon", "1.2.3s", "99999999d"})
    EXPECT_THROW(parse_duration(text), Error) << text;
  for (const auto* text : {"0", "-5", "1.5", "0s", "often"}) EXPECT_THROW(parse_interval(text), Error) << text;
}

class Config : public Scratch {
 protected:
  Options load(const std::string& text) {
    write("s.toml", text);
    Options options;
    read_config("s.toml", options);
    return options;
  }
};

TEST_F(Config, SetsEveryOption) {
  const Options options = load(R"(
    ranks = 4
    run-dir = "runs/a"
    fresh = true
    max_restarts = 3
    adapt = false
    memory_limit = "2G"
    hang_timeout = 90
    stop_timeout = "1m"
    checkpoint_every = 50
    preset = ["hf", "deepspeed"]
    keep = { last = 5, every = 1000, lowest = "loss" }
    [[knob]]
    role = "cap"
    file = "a,b.yaml"
    key = "data.spans"
    first = 200
    [[knob]]
    role = "resume"
    flag = "--from"
    needs = ["a", "b"]
    [[signature]]
    pattern = 'pool \d+ exhausted'
    cause = "host_memory"
    phase = "eval")");
  EXPECT_EQ(std::tuple(options.ranks, options.run_dir, options.fresh, options.max_restarts, options.adapt),
            std::tuple(4, "runs/a", true, 3, false));
  EXPECT_EQ(std::tuple(options.memory_limit, options.hang_timeout, options.stop_timeout),
            std::tuple(2ULL << 30U, 90s, 1min));
  EXPECT_EQ(std::get<Steps>(options.checkpoint_every).count, 50);
  EXPECT_EQ(std::tuple(options.preset, options.keep.last, options.keep.every, options.keep.lowest),
            std::tuple("hf,deepspeed", 5, 1000, "loss"));
  EXPECT_EQ(options.knobs,
            (std::vector<std::string>{"cap=a\\,b.yaml:data.spans,first=200", "resume=--from,needs=a,needs=b"}));
  ASSERT_EQ(options.signatures.size(), 1U);
  EXPECT_EQ(options.signatures[0].cause, Cause::host_memory);
  EXPECT_EQ(options.signatures[0].phase, Phase::eval);
}

TEST_F(Config, SetsTheClusterAndTheHooks) {
  const Options options = load(R"(
    standby = true
    on_event = "./notify.sh"
    prometheus = "run.prom"
    [cluster]
    nodes = 4
    node_rank = 3
    master_addr = "head"
    master_port = 1234
    id = "tagger"
    join_timeout = "10m"
    node_timeout = 45
    requeue = false)");
  EXPECT_EQ(std::tuple(options.standby, options.on_event, options.prometheus),
            std::tuple(true, "./notify.sh", "run.prom"));
  const Cluster& cluster = options.cluster;
  EXPECT_EQ(std::tuple(cluster.nodes, cluster.node_rank, cluster.master_addr, cluster.master_port, cluster.id),
            std::tuple(4, 3, "head", 1234, "tagger"));
  EXPECT_EQ(std::tuple(cluster.join_timeout, cluster.node_timeout, cluster.requeue), std::tuple(10min, 45s, false));
  EXPECT_GE(load("ranks = 'cpu'").ranks, 1);
}

TEST_F(Config, SetsAnElasticRangeTheMirrorAndTheLogs) {
  const Options options = load(R"(
    mirror = "/backup/run"
    role = "trainer"
    [cluster]
    nodes = "2:4"
    last_call_timeout = "30s"
    local_addr = "10.0.0.7"
    [logs]
    dir = "logs"
    redirects = "0:1,1:3"
    tee = 3
    local_ranks_filter = "0,1"
    line_prefix_template = "${rank}: ")");
  EXPECT_EQ(std::tuple(options.mirror, options.role), std::tuple("/backup/run", "trainer"));
  const Cluster& cluster = options.cluster;
  EXPECT_EQ(std::tuple(cluster.min_nodes, cluster.nodes, cluster.last_call_timeout, cluster.local_addr),
            std::tuple(2, 4, 30s, "10.0.0.7"));
  const Logs& logs = options.logs;
  EXPECT_EQ(std::tuple(logs.dir, logs.redirects, logs.tee, logs.local_ranks_filter, logs.line_prefix_template),
            std::tuple("logs", "0:1,1:3", "3", "0,1", "${rank}: "));
}

TEST_F(Config, ReadsAFileAsWindowsSavesIt) {
  EXPECT_EQ(load("\xEF\xBB\xBFRanks = 2 \r\n").ranks, 2);
  std::string wide = "\xFF\xFE";
  for (const char letter : std::string("ranks = 2\r\n")) wide += {letter, '\0'};
  EXPECT_EQ(load(wide).ranks, 2);
}

TEST_F(Config, NamesTheFileTheLineAndAWayOut) {
  const auto mistake = [&](const std::string& text) { return error_of([&] { load("\n" + text); }); };
  EXPECT_EQ(mistake("max_restart = 3"), "s.toml:2: unknown key 'max_restart' | did you mean 'max_restarts'?");
  EXPECT_HAS(mistake("memory_limit = 'lots'"), "s.toml:2: memory_limit: 'lots' is not a size");
  EXPECT_HAS(mistake("memory_limit = 2G"), "s.toml:2: ");
  EXPECT_HAS(mistake("ranks = 0"), "1 or more");
  EXPECT_HAS(mistake("nodes = 2"), "in the table [cluster]");
  EXPECT_HAS(mistake("[cluster]\nmaster_port = 70000"), "s.toml:3: master_port: ");
  EXPECT_HAS(mistake("[cluster]\nnode_timeout = 0"), "more than 0");
  EXPECT_HAS(mistake("preset = 'lightening'"), "did you mean 'lightning'?");
  EXPECT_HAS(mistake("[[knob]]\nrole = 'batch'\nflga = '--b'"), "s.toml:4: unknown key 'flga' | did you mean 'flag'?");
  EXPECT_HAS(mistake("[[knob]]\nflag = '--b'\nrole = 'bach'"),
             "s.toml:4: role: 'bach' is not a role; did you mean 'batch'?");
  EXPECT_HAS(mistake("[[knob]]\nrole = 'batch'"), "s.toml:2: the knob needs one place");
  EXPECT_HAS(mistake("[[knob]]\nrole = 'batch'\nflag = '--b'\nranks = 2"), "above the first table");
  EXPECT_HAS(mistake("[[signature]]\npattern = '('\ncause = 'hang'"), "s.toml:3: pattern: ");
  EXPECT_HAS(mistake("[[signature]]\npattern = 'x'\ncause = 'memory'"), "s.toml:4: cause: ");
  Options options;
  EXPECT_HAS(error_of([&] { read_config("none.toml", options); }), "cannot read none.toml: No such file");
  EXPECT_HAS(error_of([&] { read_config("/dev/zero", options); }), "more than 1 MiB");
}

}  // namespace
}  // namespace supervise::supervisor
