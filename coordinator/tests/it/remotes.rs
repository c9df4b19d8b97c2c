//! Repositories that are named by a URL.

use std::{fs, net::TcpListener};

use crate::support::{SCRIPTED_SUITE, Scratch};

fn remote(keys: &str) -> Scratch {
    let scratch = Scratch::new("");
    let url = format!("\"file://{}\"", scratch.path("repo").display());
    scratch.write("primfleet.toml", &(SCRIPTED_SUITE.replace("\"repo\"", &url) + keys));
    scratch
}

fn head_of(scratch: &Scratch, revision: &str) -> String {
    let json = scratch
        .run(&["submit", "--local", "--json", "--commit", revision, "--base", revision])
        .expect(0)
        .json();
    json["head_commit"].as_str().unwrap().to_owned()
}

#[test]
fn with_sparse_the_mirror_gets_only_the_files_that_are_built() {
    let scratch = remote("sparse = ['lib']");
    scratch.git(&["config", "uploadpack.allowFilter", "true"]);
    scratch.commit("big", &[("other/big", "another library's"), ("lib/small", "ours")]);
    scratch.commit_cases("first", &[("a/x", 1e3, "ok")]);
    scratch.commit_cases("second", &[("a/x", 2e3, "ok")]);
    let waiver = ["--waive", "x", "--up-to", "1%", "--reason", "needs the diff"];
    scratch
        .run(&[&["submit", "--local", "--commit", "main"], &waiver[..]].concat())
        .expect(1)
        .says("1 regressed");
    let objects = ["cat-file", "--batch-check", "--batch-all-objects"];
    let objects = scratch.git_in("primfleet-data/mirrors/demo.git", &objects);
    assert!(objects.contains(&scratch.git(&["rev-parse", "HEAD:lib/small"])));
    assert!(!objects.contains(&scratch.git(&["rev-parse", "HEAD:other/big"])));
}

#[test]
fn a_branch_wins_over_its_tag_and_a_deleted_pull_request_is_unknown() {
    let scratch = remote("");
    let old = scratch.commit_cases("first", &[("a/x", 1e3, "ok")]);
    scratch.git(&["tag", "main"]);
    scratch.git(&["update-ref", "refs/pull/1/merge", &old]);
    let new = scratch.commit_cases("second", &[("a/x", 1e3, "ok")]);
    assert_eq!(head_of(&scratch, "main"), new);
    assert_eq!(head_of(&scratch, "refs/tags/main"), old);
    assert_eq!(head_of(&scratch, "pull/1/merge"), old);
    scratch.git(&["update-ref", "-d", "refs/pull/1/merge"]);
    scratch
        .run(&["submit", "--local", "--commit", "refs/pull/1/merge"])
        .expect(2)
        .says("no longer has it");
}

#[test]
fn a_sha256_remote_works() {
    let scratch = remote("");
    fs::remove_dir_all(scratch.path("repo/.git")).unwrap();
    scratch.git(&["init", "--quiet", "--initial-branch=main", "--object-format=sha256"]);
    let commit = scratch.commit_cases("first", &[("a/x", 1e3, "ok")]);
    assert_eq!((head_of(&scratch, "main"), commit.len()), (commit, 64));
}

#[test]
fn a_token_in_the_url_reaches_no_client_no_log_and_no_file() {
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    for url in [
        "http://ci:s3cret-token@HOST/a.git",
        "http://s3cret-token@HOST/a.git",
        "http://HOST/a.git?t=s3cret-token",
    ] {
        let url = url.replace("HOST", &closed.to_string());
        let scratch = Scratch::new(&SCRIPTED_SUITE.replace("\"repo\"", &format!("{url:?}")));
        let served = scratch.serve(&[]);
        served
            .run(&["submit", "--commit", "main"])
            .expect(3)
            .says("cannot fetch")
            .never_says("s3cret");
        for file in walkdir::WalkDir::new(scratch.path("")).into_iter().map(Result::unwrap) {
            let text =
                String::from_utf8_lossy(&fs::read(file.path()).unwrap_or_default()).into_owned();
            assert!(file.file_name() == "primfleet.toml" || !text.contains("s3cret"), "{file:?}");
        }
    }
}

#[test]
fn a_submodule_that_cannot_be_fetched_is_not_the_commits_fault() {
    let scratch = remote("");
    scratch.commit_cases("first", &[("a/x", 1e3, "ok")]);
    scratch.other_repository("dep", &[("file", "")]);
    scratch.git(&["submodule", "--quiet", "add", "../dep", "dep"]);
    scratch.commit(
        "needs dep",
        &[("build.sh", "git submodule update --init && cat dep/file && cp scripted.sh runner")],
    );
    let submit = || scratch.run(&["submit", "--local", "--commit", "main"]);
    fs::rename(scratch.path("dep"), scratch.path("away")).unwrap();
    submit().expect(3).says("the submodule `dep` is not checked out");
    fs::rename(scratch.path("away"), scratch.path("dep")).unwrap();
    submit().expect(0);

    scratch.git_in("repo/dep", &["commit", "--quiet", "--allow-empty", "--message", "not pushed"]);
    scratch.commit("bump dep", &[]);
    submit().expect(1).says("has it been pushed?");
}

/// Serves the scratch folder's repositories by git's own protocol. While the file `stall` exists, it
/// removes that and never answers the connection.
fn stalling_remote(scratch: &Scratch) -> u16 {
    use std::{net::TcpListener, os::fd::OwnedFd, process::Command};

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, folder) = (listener.local_addr().unwrap().port(), scratch.path(""));
    std::thread::spawn(move || {
        let mut held = Vec::new();
        for connection in listener.incoming().take(20).map(|it| OwnedFd::from(it.unwrap())) {
            if std::fs::remove_file(folder.join("stall")).is_ok() {
                held.push(connection);
                continue;
            }
            let mut daemon = Command::new("git");
            daemon.current_dir(&folder).args([
                "daemon",
                "--inetd",
                "--export-all",
                "--base-path=.",
            ]);
            let _ = daemon.stdin(connection.try_clone().unwrap()).stdout(connection).status();
        }
    });
    port
}

#[test]
fn a_stalled_fetch_is_passed_once_and_holds_up_no_later_one() {
    let scratch = Scratch::new("");
    let url = format!("git://127.0.0.1:{}/repo", stalling_remote(&scratch));
    scratch.write("primfleet.toml", &SCRIPTED_SUITE.replace("\"repo\"", &format!("'{url}'")));
    scratch.commit_cases("base", &[]);
    scratch.commit_cases("head", &[]);
    let served = scratch.serve(&[]);
    let submit = ["submit", "--commit", "main", "--arch", "none"];
    served.run(&submit).expect(0);
    scratch.write("stall", "");
    let mut stalled = served.spawn("stalled.log", &submit);
    crate::support::wait_until("it stalls", || !scratch.path("stall").exists());
    for run in ["run 2", "run 3"] {
        served.run(&submit).expect(0).says(run);
    }
    assert!(stalled.child.try_wait().unwrap().is_none());
    let log = std::fs::read_to_string(&served.process.log).unwrap();
    assert_eq!(log.matches("a fetch has stalled").count(), 1, "{log}");
}
