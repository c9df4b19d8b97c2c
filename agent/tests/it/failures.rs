//! Processes that die or hang.

use primfleet_proto::{Built, Invocation, Shard, Side, Status};

use crate::rig::{Rig, eventually, failures, head_only, round, statuses};

fn cases(count: usize, command: &str) -> String {
    (0..count).map(|at| format!("c{at} {command}\n")).collect()
}

fn messages(invocations: &[Invocation], side: Side) -> Vec<&str> {
    let results = invocations.iter().filter(|one| one.side() == side).flat_map(|one| &one.results);
    results.map(|result| result.message.as_str()).collect()
}

#[test]
fn a_crash_costs_one_case_and_stays_on_record_even_if_it_does_not_recur() {
    let mut rig = Rig::started();
    let cases = "first true\n\
                 crash echo HIP error: 700 >>/proc/$$/fd/1; echo warning: hot >&2; kill -s SEGV $$\n\
                 flaky [ -e $RIG/once ] || { >$RIG/once; echo last words >&2; kill -s ABRT $$; }\n\
                 last true\n";
    let head = rig.build(&[("cases", cases)]);
    let invocations = rig.measure(head_only(&head));
    let ok = Status::Ok;
    assert_eq!(
        statuses(&invocations),
        [("first", ok), ("crash", Status::Crashed), ("flaky", ok), ("last", ok)]
    );
    assert_eq!(
        failures(&invocations),
        [
            ("crash", "the process was killed by SIGSEGV: HIP error: 700"),
            ("flaky", "the process was killed by SIGABRT: last words")
        ]
    );
    assert!(invocations[2].log.contains("last words"));
}

#[test]
fn a_death_before_any_result_says_that_its_culprit_is_unsure() {
    let mut rig = Rig::started();
    let head = rig.build(&[("cases", "a true\nb true\n")]);
    let runner = include_str!("runner.sh")
        .replace("\nwhile [", "\n[ -e $RIG/once ] || { >$RIG/once; exit 3; }\nwhile [");
    let flaky = rig.build(&[("runner", &runner)]);
    let invocations = rig.measure(round(&head, &flaky));
    assert_eq!(statuses(&invocations[1..]), [("a", Status::Ok), ("b", Status::Ok)]);
    let [("a", message)] = failures(&invocations)[..] else { panic!("{invocations:?}") };
    assert!(message.contains("status 3 before any result, so the cause may be another case"));
}

#[test]
fn a_bad_end_after_the_last_result_is_a_failure_and_the_times_count() {
    let mut rig = Rig::started();
    rig.recipe.files.push("at-exit".into());
    let wrong = r#"echo '{"case":"b","status":"wrong"}' >>/proc/$$/fd/1; kill -s USR1 $$"#;
    let exits_after_wrong =
        include_str!("runner.sh").replace("\nwhile [", "\ntrap 'exit 1' USR1\nwhile [");
    for (at_exit, expected) in [
        ("kill -s SEGV $$", "the process was killed by SIGSEGV after its last result"),
        ("echo leak >&2; exit 1", "the process exited with status 1 after its last result: leak"),
    ] {
        let head = rig.build(&[("cases", "a true\nb true\n"), ("at-exit", at_exit)]);
        let invocations = rig.measure(head_only(&head));
        assert_eq!(statuses(&invocations), [("a", Status::Ok), ("b", Status::Ok)]);
        assert_eq!(failures(&invocations), [("b", expected)]);
        assert!(!invocations[0].log.is_empty());
    }

    let head = rig.build(&[("cases", &format!("b {wrong}\n")), ("runner", &exits_after_wrong)]);
    let invocations = rig.measure(head_only(&head));
    assert_eq!(statuses(&invocations), [("b", Status::Wrong)]);
    assert_eq!(failures(&invocations), [], "the wrong result explains the exit status");
}

/// Every case of the shards under test hangs, so none has to finish within a short time.
#[test]
fn limits_are_shortened_only_once_three_cases_have_hung() {
    let mut rig = Rig::started();
    let mut base = rig.build(&[("cases", &(cases(4, "true") + "both sleep 600\n"))]);
    let head = rig.build(&[("cases", &(cases(4, "sleep 600") + "both sleep 600\n"))]);
    let quick = Built { cases: base.cases.drain(..4).collect(), ..base.clone() };
    eventually("a quick run", || {
        (rig.measure(head_only(&quick))[0].duration_ms < 150).then_some(())
    });

    rig.recipe.case_timeout_ms = 1000;
    let full = "did not finish in 1s: that is the whole `case_timeout`";
    let is_scaled = |message: &str| message.contains("scaled from the other side's time");
    let shard = Shard { head_first: true, ..round(&base, &head) };
    let invocations = rig.measure(shard.clone());
    assert_eq!(failures(&invocations), [("c0", full)]);
    let at_head = messages(&invocations, Side::Head);
    assert_eq!(at_head[..2], [full, full]);
    assert!(at_head[2..4].iter().all(|message| is_scaled(message)), "{at_head:?}");
    assert_eq!(messages(&invocations, Side::Base), [full], "this is the second case to hang");
    assert!(at_head[4].contains("scaled from the slowest case of its binary"), "{at_head:?}");
    let sides = Vec::from_iter(invocations.iter().map(Invocation::side));
    assert_eq!(sides[..3], [Side::Head, Side::Base, Side::Head], "head gives way after its hang");
    assert_eq!(sides.len(), 7);

    let hung_cases = ["x", "y", "z"].map(String::from).into();
    let head_cases = vec![head.cases[0].clone(), head.cases[4].clone()];
    let invocations = rig.measure(Shard { hung_cases, head_cases, ..shard });
    assert!(is_scaled(messages(&invocations, Side::Head)[0]));
    assert!(messages(&invocations, Side::Base)[0].contains("no time on either side"));
}
