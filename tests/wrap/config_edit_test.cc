// Edits of a trainer's config. The properties generate a file together with what it means, and so need no other parser.
#include <rapidcheck.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "supervisor/agent/wrap/files/document.h"
#include "supervisor/agent/wrap/files/stand_in.h"
#include "supervisor/base/config/config_file.h"
#include "tests/wrap/scratch.h"

namespace supervise::supervisor {
namespace {

using Entries = Document::Entries;

int below(std::size_t count) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0, static_cast<int>(count)));
}
bool one_in(std::size_t count) { return below(count) + 1 == static_cast<int>(count); }
template <typename Item>
Item any_of(const std::vector<Item>& items) {
  return items[static_cast<std::size_t>(below(items.size()))];
}

struct Scalar {
  std::string text;
  std::string value;
};

/// A file in the making, and what it means.
struct Generated {
  std::string text;
  Entries entries;
  std::vector<std::string> knobs;     ///< Keys whose values are whole numbers.
  std::vector<std::string> mappings;  ///< Prefixes such as "" and "a.b.", to which a key can be added.
  std::vector<std::string> shared;    ///< Keys that an alias refers to, in or at which an edit may be refused.
  std::string newline = one_in(4) ? "\r\n" : "\n";
  int names = 0;

  std::string name() {
    return any_of<std::string>({"batch_size", "lr", "train", "a-b", "x"}) + std::to_string(++names);
  }

  /// Records a number or one of the others under the key, and returns its text.
  std::string scalar(const std::string& key, const std::vector<Scalar>& others) {
    const std::string number = std::to_string(1 + below(500));
    const Scalar chosen = one_in(2) ? Scalar{number, number} : any_of(others);
    if (chosen.text == number) knobs.push_back(key);
    entries.emplace_back(key, chosen.value);
    return chosen.text;
  }
};

struct Json : Generated {
  Json() { text = object("", 0) + newline; }

  std::string blank() { return any_of<std::string>({"", " ", newline + "\t", " /* {\"a\": */ "}); }

  std::string object(const std::string& prefix, int depth) {
    mappings.push_back(prefix);
    std::vector<std::string> members;
    for (int count = below(5); count > 0; --count) {
      const std::string key = name();
      const std::string before = fmt::format("{}\"{}\"{}:{}", blank(), key, blank(), blank());
      members.push_back(before + value(prefix + key, depth));
    }
    return fmt::format("{{{}{}}}", fmt::join(members, ","), blank());
  }

  std::string value(const std::string& key, int depth) {
    if (depth < 3 && one_in(3)) return object(key + ".", depth + 1);
    if (depth < 3 && one_in(5)) {
      const std::string first = value(key + ".0", depth + 1);
      return "[" + first + "," + value(key + ".1", depth + 1) + "]";
    }
    return scalar(key, {{"302673817356283746509182736450918273645", "302673817356283746509182736450918273645"},
                        {"1.10e-3", "1.10e-3"},
                        {"-Infinity", "-Infinity"},
                        {"null", "null"},
                        {R"("a \"}, \\")", R"(a "}, \)"},
                        {R"("\u00e9 // NaN")", "é // NaN"}});
  }
};

struct Toml : Generated {
  Toml() { section("", 0); }

  std::string value(const std::string& key, int depth) {
    if (depth < 3 && one_in(5)) {
      mappings.push_back(key + ".");
      std::vector<std::string> members;
      for (int count = below(3); count > 0; --count) {
        const std::string member = name();
        members.push_back(member + " = " + value(key + "." + member, depth + 1));
      }
      return fmt::format("{{{}}}", fmt::join(members, ", "));
    }
    if (one_in(8)) return "[ " + value(key + ".0", 3) + ", ]";
    return scalar(key, {{"'é = [1]'", "é = [1]"}, {"true", "true"}, {"1_000", "1000"}, {R"("""a # b""")", "a # b"}});
  }

  void section(const std::string& prefix, int depth) {
    mappings.push_back(prefix);
    const int count = below(4);
    // A table with nothing but subtables needs no header.
    const bool is_implicit = depth == 1 && count == 0 && one_in(2);
    if (depth > 0 && !is_implicit) text += "[" + prefix.substr(0, prefix.size() - 1) + "] # é" + newline;
    for (int i = 0; i < count; ++i) {
      std::string key = name();
      if (one_in(4)) {
        mappings.push_back(prefix + key + ".");
        key += "." + name();
      }
      text += any_of<std::string>({"", "  "}) + key + any_of<std::string>({"=", " = "});
      text += value(prefix + key, depth);
      text += any_of<std::string>({"", " # x = 1"}) + newline;
    }
    for (int tables = is_implicit ? 1 : below(3); depth < 2 && tables > 0; --tables) {
      section(prefix + name() + ".", depth + 1);
    }
  }
};

struct Yaml : Generated {
  struct Anchor {
    std::string name;
    std::string key;
    bool is_mapping = false;
  };
  std::vector<Anchor> anchors;

  Yaml() {
    text = any_of<std::string>({"", "---" + newline, "# é: 1" + newline});
    block("", 0);
  }

  /// What the anchor stands for now also stands under `key`, unless an earlier merge has put it there.
  void refer(const Anchor& anchor, const std::string& key) {
    shared.push_back(anchor.key);
    const auto moved = [&](const std::string& old) {
      const bool is_inside = old == anchor.key || old.starts_with(anchor.key + ".");
      return is_inside ? key + old.substr(anchor.key.size()) : "";
    };
    for (const auto& [old, value] : Entries(entries)) {
      if (moved(old).empty() || std::ranges::count(entries, moved(old), &Entries::value_type::first) > 0) continue;
      entries.emplace_back(moved(old), value);
    }
    for (auto* list : {&knobs, &mappings}) {
      for (const auto& old : std::vector(*list)) {
        if (!moved(old).empty()) list->push_back(moved(old));
      }
    }
  }

  std::string flow(const std::string& key, int depth) {
    if (depth < 4 && one_in(4)) {
      mappings.push_back(key + ".");
      const std::string one = name();
      const std::string other = name();
      const std::string first = flow(key + "." + one, depth + 1);
      return fmt::format("{{{}: {}, \"{}\": {}}}", one, first, other, flow(key + "." + other, depth + 1));
    }
    if (one_in(8)) return "[" + flow(key + ".0", 4) + "]";
    return scalar(key,
                  {{"'no'", "no"}, {"1e-3", "1e-3"}, {"~", "null"}, {"\"é: #, }\"", "é: #, }"}, {"a/b c", "a/b c"}});
  }

  void merge(const std::string& prefix, const std::string& indent) {
    std::vector<std::string> aliases;
    for (const auto& anchor : anchors) {
      if (!anchor.is_mapping || one_in(2)) continue;
      refer(anchor, prefix.substr(0, prefix.size() - 1));
      aliases.push_back("*" + anchor.name);
    }
    if (aliases.empty()) return;
    text +=
        indent + "<<: " + (aliases.size() == 1 ? aliases[0] : fmt::format("[{}]", fmt::join(aliases, ", "))) + newline;
  }

  void block(const std::string& prefix, int depth) {
    const std::string indent(static_cast<std::size_t>(2 * depth), ' ');
    mappings.push_back(prefix);
    if (depth > 0 && one_in(2)) merge(prefix, indent);
    for (int count = 1 + below(4); count > 0; --count) {
      const std::string own = name();
      const std::string key = prefix + own;
      text += indent + own + ":";
      if (!anchors.empty() && one_in(5)) {
        const Anchor anchor = any_of(anchors);
        refer(anchor, key);
        text += " *" + anchor.name + newline;
        continue;
      }
      const bool is_anchored = one_in(4);
      const bool is_mapping = depth < 2 && one_in(3);
      if (is_anchored) text += " &" + own;
      if (is_mapping) {
        text += newline;
        block(key + ".", depth + 1);
      } else if (one_in(8)) {
        text += newline + indent + "- ";
        text += flow(key + ".0", 4) + newline;
      } else {
        text += any_of<std::string>({" ", "  ", newline + indent + "  ", " # why: 2" + newline + indent + "  "});
        text += flow(key, depth);
        text += any_of<std::string>({"", " # 8", "  "}) + newline;
      }
      if (is_anchored) anchors.push_back({own, key, is_mapping});
    }
  }
};

Entries sorted(Entries entries) {
  std::ranges::sort(entries);
  return entries;
}

/// Whether all of `part` is in `whole` in the same order.
bool is_subsequence(std::string_view part, std::string_view whole) {
  for (const char letter : whole) {
    if (part.starts_with(letter)) part.remove_prefix(1);
  }
  return part.empty();
}

class ConfigEdits : public Scratch {
 protected:
  std::string edited(const std::string& name, const std::string& text, const std::string& key,
                     const std::string& literal = "4") {
    write(name, text);
    const std::string error = error_of([&] {
      Document document(name);
      document.set(key, literal);
      write(name, document.text());
    });
    return error == "no error" ? read(name) : error;
  }

  /// RC_PARAMS can give another seed.
  template <typename Format>
  void changes_the_knob_alone(const std::string& name) {
    setenv("RC_PARAMS", "seed=20260101 max_success=400", 0);
    EXPECT_TRUE(rc::check([&] {
      const Format file;
      const bool adds = file.knobs.empty() || one_in(3);
      const std::string key =
          adds ? any_of(file.mappings) + any_of<std::string>({"new", "new.er"}) : any_of(file.knobs);
      RC_LOG() << key << " in:\n" << file.text;
      write(name, file.text);
      Document document(name);
      RC_ASSERT(sorted(document.entries()) == sorted(file.entries));

      const std::string error = error_of([&] { document.set(key, "9999"); });
      RC_LOG() << "gives " << error << ":\n" << document.text();
      if (error != "no error") {
        RC_ASSERT(
            std::ranges::any_of(file.shared, [&](const auto& each) { return (key + ".").starts_with(each + "."); }));
        RC_ASSERT(document.text() == file.text);
        return;
      }
      Entries expected = file.entries;
      std::erase_if(expected, [&](const auto& entry) { return entry.first == key; });
      expected.emplace_back(key, "9999");
      write(name, document.text());
      RC_ASSERT(sorted(Document(name).entries()) == sorted(expected));
      // The comments, the order and the spelling of all else stay.
      if (adds && file.shared.empty()) RC_ASSERT(is_subsequence(file.text, document.text()));
      if (!adds && file.shared.empty()) {
        std::string undone = document.text();
        const auto old = std::ranges::find(file.entries, key, &Entries::value_type::first);
        RC_ASSERT(undone.replace(undone.find("9999"), 4, old->second) == file.text);
      }
    }));
  }
};

TEST_F(ConfigEdits, OfAnyYamlChangeTheKnobAlone) { changes_the_knob_alone<Yaml>("c.yaml"); }
TEST_F(ConfigEdits, OfAnyJsonChangeTheKnobAlone) { changes_the_knob_alone<Json>("c.json"); }
TEST_F(ConfigEdits, OfAnyTomlChangeTheKnobAlone) { changes_the_knob_alone<Toml>("c.toml"); }

TEST_F(ConfigEdits, GiveAKeyItsOwnCopyOfWhatItShares) {
  const std::string shared = "d: &d\n  loader: {n: 8, quoted: 'no', plain: no}\n";
  EXPECT_EQ(edited("c.yaml", shared + "t: *d\n", "t.loader.n"),
            shared + "t: {loader: {n: 4, quoted: \"no\", plain: no}}\n");
  EXPECT_EQ(edited("c.yaml", shared + "t:\n  <<: [*d]\n", "t.loader.n"),
            shared + "t:\n  loader: {n: 4, quoted: \"no\", plain: no}\n  <<: [*d]\n");
}

TEST_F(ConfigEdits, KeepTheLayoutOfAList) {
  EXPECT_EQ(edited("c.yaml", "a:\n- 2\n- 1\nb: 1\n", "a", "[4,2]"), "a:\n- 4\n- 2\nb: 1\n");
  EXPECT_EQ(edited("c.toml", "a = [2, 1]\n", "a", "[4,2]"), "a = [4, 2]\n");
}

TEST_F(ConfigEdits, ThatWouldChangeMoreAreRefusedWithTheCause) {
  EXPECT_HAS(edited("c.yaml", "a: &n 8\nb: *n\n", "a"), "b would change too");
  EXPECT_HAS(edited("c.yaml", "t: &t {n: 8}\nval:\n  <<: *t\n", "t.n"), "val.n would change too");
  EXPECT_HAS(edited("c.yaml", "n: 32\nx: 1\nn: 16\n", "n"), "'n' is set twice");
  EXPECT_HAS(edited("c.json", R"({"n": 32, "n": 16})", "n"), "'n' is set twice");
  EXPECT_HAS(edited("c.yaml", "a: &a {n: 8, p: !path x}\nb: *a\n", "b.n"), "the tag !path");
}

TEST_F(ConfigEdits, AreRehearsedAtTheStart) {
  write("c.yaml", "n: &n 8\nval: *n\n");
  EXPECT_HAS(error_of([&] { WrappedCommand({"t", "c.yaml"}, {.knobs = {"batch=c.yaml:n"}}); }), "val would change too");

  write("a.yaml", "per_device_train_batch_size: &n 8\nblock: *n\ndataloader_num_workers: 2\n");
  start("t a.yaml", {.preset = "hf"});
  EXPECT_FALSE(policies::step(request.knobs, Role::batch));
  EXPECT_TRUE(policies::step(request.knobs, Role::loader_workers));
  EXPECT_HAS(warnings(), "block would change too");
}

TEST_F(ConfigEdits, StartFromTheFileAsItWasAtTheStart) {
  write("c.yaml", "n: 8\nlr: 1\n");
  start("t c.yaml", {.knobs = {"batch=c.yaml:n"}});
  write("c.yaml", "n: [half written");
  remedy(Role::batch);
  EXPECT_EQ(read(launch.command[1]), "n: 4\nlr: 1\n");
}

TEST_F(ConfigEdits, OfAFilePastALimitAreRefused) {
  std::string key = "a";
  for (int i = 0; i < 100'000; ++i) key += i % 2 == 0 ? ".a" : " . 'b'";
  EXPECT_HAS(edited("c.toml", "\n" + key + " = 1", "n"), "line 2: a dotted key has more than 32 parts");
  Options options;
  EXPECT_HAS(error_of([&] { read_config("c.toml", options); }), "c.toml:2: a dotted key has more than 32 parts");
  EXPECT_HAS(edited("c.yaml", "n: 8\n#" + std::string(max_config_bytes, 'x'), "n"), "c.yaml holds more than 1 MiB");
  EXPECT_HAS(edited("c.json", std::string(100'000, '[') + std::string(100'000, ']'), "n"), "over 64 levels");
  for (const auto* form : {"[*a{0}, *a{0}, *a{0}]", "{{<<: [*a{0}, *a{0}, *a{0}]}}"}) {
    std::string bomb = "a0: &a0 {n: 1}\n";
    for (int i = 0; i < 30; ++i) bomb += fmt::format("a{0}: &a{0} {1}\n", i + 1, fmt::format(fmt::runtime(form), i));
    EXPECT_HAS(edited("c.yaml", bomb, "n"), "too much text");
  }
}

class StandIns : public Scratch {
 protected:
  /// What the links in the run directory lead to.
  [[nodiscard]] std::set<std::string> links() const {
    std::set<std::string> targets;
    for (const auto& entry : fs::recursive_directory_iterator(request.run_dir)) {
      if (entry.is_symlink()) targets.insert(fs::relative(fs::read_symlink(entry), root).string());
    }
    return targets;
  }
};

TEST_F(StandIns, LinkOnlyWhatIsNamedOfTheProject) {
  write("c.yaml", "n: 8\nroot: .\ninclude: parts/a.yaml\ndefaults: [base]\nshards: data/*.bin\nlogs: run1\n");
  write("parts/a.yaml", "words: ../words.txt\n");
  write("t.py", "(config.parent / 'vocab.txt').read_text()");
  for (const auto* file : {".env", "notes.txt", "parts/b.yaml", "words.txt", "base.yaml", "data/0.bin", "vocab.txt"}) {
    write(file, "x: 1");
  }
  start("python t.py c.yaml", {.knobs = {"batch=c.yaml:n"}});
  remedy(Role::batch);
  EXPECT_EQ(links(), (std::set<std::string>{"base.yaml", "data", "parts/a.yaml", "vocab.txt", "words.txt"}));
  const fs::path copy = launch.command[2];
  EXPECT_EQ(read(copy.parent_path() / "parts/../words.txt"), "x: 1");

  remove_stand_in_links(request.run_dir);
  EXPECT_TRUE(links().empty());
  EXPECT_EQ(Document(copy).get("n"), "4");
  EXPECT_EQ(read("data/0.bin"), "x: 1");
}

}  // namespace
}  // namespace supervise::supervisor
