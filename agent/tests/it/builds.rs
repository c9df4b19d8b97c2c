use std::fs;

use nix::sys::signal::Signal;
use primfleet_proto::{BuildFailed, Built, complete_request::Outcome};

use crate::rig::{Rig, eventually, round, said};

fn names(built: &Built) -> Vec<&str> {
    built.cases.iter().map(|listed| listed.case.as_str()).collect()
}

fn failure(outcome: Outcome) -> BuildFailed {
    match outcome {
        Outcome::BuildFailed(failure) => failure,
        other => panic!("not the commit's fault: {other:?}"),
    }
}

#[test]
fn a_build_keeps_its_leftovers_and_the_times_of_unchanged_files() {
    let mut rig = Rig::started();
    rig.recipe.build = "echo $PRIMFLEET_ARCH $(git log --format=%s) >>history; cp history $RIG; \
                        stat -c %y runner >>$RIG/times; ls >$RIG/listing"
        .into();
    let first = rig.build(&[("cases", "a true\n"), ("old", "")]);
    fs::remove_file(rig.path("repo/old")).unwrap();
    let same = rig.build(&[]);
    let other = rig.build(&[("cases", "b true\n")]);
    assert_eq!(first.artifact, same.artifact);
    assert_eq!((names(&first), names(&other)), (vec!["a"], vec!["b"]));
    assert_eq!(rig.read("history"), "software change\n".repeat(3));
    assert_eq!(rig.read("listing"), "cases\nhistory\nrunner\n");
    let times = rig.read("times");
    assert_eq!(times, times.split_inclusive('\n').next().unwrap().repeat(3));
}

#[test]
fn an_artifact_that_is_damaged_during_its_listing_is_listed_again() {
    let mut rig = Rig::started();
    rig.recipe.files.push("at-listing".into());
    for damage in ["truncate -s 7 cases", "rm cases", "rm -r $(dirname $PWD)"] {
        rig.write("pending", "");
        let script = format!("if rm $RIG/pending; then {damage}; fi");
        let built = rig.build(&[("cases", "a true\nb true\n"), ("at-listing", &script)]);
        assert_eq!(names(&built), ["a", "b"], "{damage}");
        assert!(!rig.path("pending").exists());
    }
    let rewrites_its_own = rig.build(&[("at-listing", "echo c true >>cases")]);
    assert_eq!(names(&rewrites_its_own), ["a", "b", "c"]);
}

#[test]
fn an_earlier_commits_binary_is_never_passed_off() {
    let mut rig = Rig::started();
    rig.recipe.build = "sh build.sh".into();
    rig.recipe.binaries = vec!["bench_*".into()];
    rig.build(&[("cases", "a true\n"), ("build.sh", "cp runner bench_one")]);
    let renamed = rig.build(&[("build.sh", "cp runner bench_two")]);
    assert_eq!(Vec::from_iter(renamed.cases.iter().map(|listed| &listed.binary)), ["bench_two"]);
    let reason = failure(rig.try_build(&[("build.sh", "true")])).reason;
    assert_eq!(
        reason,
        "no executable file matches `bench_*` of `binaries`: the checkout holds build.sh, cases, runner"
    );
}

#[test]
fn another_toolchain_or_command_starts_from_nothing() {
    let mut rig = Rig::started();
    rig.recipe.build =
        "[ -e object ] || cat $RIG/toolchain >object; echo $(cat object) x >cases".into();
    assert_eq!(names(&rig.build(&[])), ["one"]);

    rig.write("toolchain", "two");
    assert!(matches!(rig.try_build(&[]), Outcome::HandedBack(_)));
    assert_eq!(rig.fleet.state().registrations.last().unwrap().toolchain, "two");
    assert_eq!(names(&rig.build(&[])), ["two"]);

    rig.recipe.build = "[ -e object ] || echo three >object; echo $(cat object) x >cases".into();
    assert_eq!(names(&rig.build(&[])), ["three"]);
}

#[test]
fn leftovers_of_a_killed_build_do_not_fail_the_next() {
    let mut rig = Rig::started();
    rig.recipe.build = "sh build.sh".into();
    rig.lease_build(&[
        ("cases", "a true\n"),
        ("build.sh", ">half; setsid sleep 600 & echo $! >$RIG/pid; wait"),
    ]);
    rig.read("pid");
    rig.signal(Signal::SIGKILL);
    rig.await_death("pid");
    rig.start(&[]);
    assert_eq!(names(&rig.build(&[("build.sh", "[ ! -e half ]")])), ["a"]);
}

#[test]
fn a_failure_says_why_with_the_end_of_the_log() {
    let mut rig = Rig::started();
    rig.recipe.build = "seq 100000; echo oops >&2; exit 7".into();
    let BuildFailed { reason, log, configuration, .. } = failure(rig.try_build(&[]));
    assert!(!configuration);
    assert_eq!(reason, "the build command exited with status 7");
    assert!(log.ends_with("100000\noops\n") && log.len() == 64 << 10);

    rig.recipe.build = String::new();
    let BuildFailed { reason, log, .. } = failure(rig.try_build(&[]));
    assert!(
        reason.starts_with("`runner` cannot list its cases") && log.contains("cases"),
        "{reason}"
    );

    rig.recipe.files = vec!["../*".into()];
    assert_eq!(failure(rig.try_build(&[])).reason, "`../*` is not inside the checkout");

    (rig.recipe.build, rig.recipe.build_timeout_ms) = ("sleep 600".into(), 100);
    assert_eq!(failure(rig.try_build(&[])).reason, "the build command did not finish in 100ms");
}

#[test]
fn what_matches_nothing_is_a_warning_if_the_build_can_go_on() {
    let mut rig = Rig::started();
    rig.recipe.binaries.push("lib/x.*".into());
    rig.recipe.files.push("lib/deep/*.so".into());
    rig.recipe.sparse = vec!["lib".into(), "gone".into()];
    assert_eq!(
        rig.build(&[("cases", "a true\n"), ("lib/x.a", "")]).warnings,
        [
            "the commit has no folder `gone`, which `sparse` names",
            "no executable file matches `lib/x.*` of `binaries`: `lib/x.a` is not executable",
            "no file matches `lib/deep/*.so` of `files`: `lib` holds x.a",
        ]
    );
}

#[test]
fn a_failure_that_the_configuration_could_cause_is_marked() {
    let mut rig = Rig::started();
    let library = "mkdir lib; echo 'int x;' | cc -shared -o lib/libx.so -xc - && \
                   echo 'extern int x; int main() { return x; }' | cc -o runner -xc - -Llib -lx";
    for (build, words) in [
        ("no-such-compiler", "`build` needs a program that cannot be run here"),
        ("chmod -x runner", "`runner` is not executable"),
        (": >cases", "`runner` lists no case (with `harness` = \"native\")"),
        ("echo '#!/no/shell' >runner", "cannot be started"),
        ("sed -i '2i echo error: unknown flag; exit 2' runner", "status 2: error: unknown flag"),
        (library, "add it to `files`"),
    ] {
        rig.recipe.build = build.into();
        let failure = failure(rig.try_build(&[("cases", "a true\n")]));
        assert!(failure.configuration && failure.reason.contains(words), "{failure:?}");
    }
    (rig.recipe.build, rig.recipe.sparse) = ("cd gone".into(), vec!["gone".into()]);
    let failure = failure(rig.try_build(&[]));
    assert!(failure.configuration && failure.reason.contains("`sparse`"), "{failure:?}");
}

#[test]
fn compiler_flags_are_part_of_the_toolchain_and_the_environment_is_recorded() {
    let mut rig = Rig::new();
    let mut agent = rig.command(&[]);
    agent.env("CXXFLAGS", "-O1").env("SLURM_NODEID", "3");
    rig.spawn(agent);
    let built = rig.build(&[("cases", "a true\n")]);
    assert_eq!(Vec::from_iter(built.environment.keys()), ["CXXFLAGS", "RIG"]);
    assert_eq!(rig.fleet.state().registrations[0].toolchain, "one; CXXFLAGS=-O1");
}

#[test]
fn a_heartbeat_carries_a_builds_last_line() {
    let mut rig = Rig::started();
    rig.recipe.build = r"printf '[1/2] a\r\033[1m[2/2] %0300d\n\n' 0; sleep 600".into();
    let lease = rig.lease_build(&[]);
    let expected = format!("[2/2] {}", "0".repeat(194));
    eventually("the line", || {
        let heartbeat = rig.fleet.state().heartbeats.pop()?;
        (*heartbeat.progress.get(&lease)? == expected).then_some(())
    });
}

#[test]
fn a_sparse_checkout_has_its_folders_and_the_files_above_them() {
    let mut rig = Rig::started();
    rig.recipe.sparse = vec!["./a [1]/b/".into(), "a [1]/b/c/d".into()];
    rig.recipe.build = "cat a*/b/c/e/* >cases; find * -type f | sort >$RIG/listing".into();
    for name in ["x", "y"] {
        let cases = format!("{name} true\n");
        let others = ["a [1]/above", "a [1]/outside/big", "outside/big"].map(|path| (path, path));
        let built = rig.build(&[&others[..], &[("a [1]/b/c/e/list", &cases)]].concat());
        assert_eq!(names(&built), [name]);
        assert_eq!(rig.read("listing"), "a [1]/above\na [1]/b/c/e/list\ncases\nrunner\n");
    }
}

#[test]
fn each_side_loads_its_own_library_despite_an_rpath() {
    let mut rig = Rig::started();
    rig.recipe.build = "mkdir -p lib; cc -shared -fPIC -o lib/libx.so.1 x.c -Wl,-soname,libx.so.1 && \
        ln -s libx.so.1 lib/libx.so && cc -o show show.c -Llib -lx -Wl,--disable-new-dtags,-rpath,$PWD/lib"
        .into();
    rig.recipe.files.extend(["lib/*.so*".into(), "show".into()]);
    let show = "#include <stdio.h>\nint x(void);\nint main(void) { printf(\"%d\", x()); }";
    let base = rig.build(&[
        ("cases", "a ./show\n"),
        ("show.c", show),
        ("x.c", "int x(void) { return 1; }"),
    ]);
    let head = rig.build(&[("x.c", "int x(void) { return 2; }")]);
    assert_eq!(said(&rig.measure(round(&base, &head))), ["1", "2"]);
}

#[test]
fn caches_stay_within_their_limits() {
    let mut rig = Rig::new();
    rig.start(&["--artifact-cache=1", "--build-cache=1"]);
    let builds = ["a", "b", "c"].map(|name| {
        rig.recipe.suite = name.into();
        rig.build(&[("cases", &format!("x echo {name}\n"))])
    });
    for cache in ["data/artifacts", "data/builds"] {
        assert_eq!(fs::read_dir(rig.path(cache)).unwrap().count(), 1, "{cache}");
    }
    assert_eq!(said(&rig.measure(round(&builds[0], &builds[1]))), ["a", "b"]);
}
