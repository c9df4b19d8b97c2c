use std::fs;

use super::*;

const SMALLEST: &str = "[suite.a]\nrepo = '.'\nharness = 'native'\nbinaries = ['bench']\n";

fn parse(text: &str) -> Result<Config, String> {
    Config::parse(text, Path::new("/team")).map_err(|error| error.to_string())
}

fn suite(extra: &str) -> Suite {
    parse(&format!("{SMALLEST}{extra}")).unwrap().suite(None).unwrap().as_ref().clone()
}

#[test]
fn what_is_left_out_has_its_default() {
    let extra = "[suite.a.nightly]\nschedule = '0 2 * * *'\n[slurm.gfx942]\npartition = 'mi300'";
    let config = parse(&format!("{SMALLEST}{extra}")).unwrap();
    let suite = &config.suites["a"];
    let recipe = suite.recipe();
    assert_eq!((recipe.build_timeout_ms, recipe.case_timeout_ms), (7_200_000, 300_000));
    assert_eq!(suite.deadline, Duration::from_secs(12 * 3600));
    assert_eq!(suite.policy("any"), Overrides::default());
    let nightly = suite.nightly.as_ref().unwrap();
    assert_eq!((nightly.time_zone.as_str(), nightly.bisect_budget), ("UTC", 30));
    let slurm = &config.slurm["gfx942"];
    assert_eq!((slurm.max_jobs, slurm.agent.as_str()), (1, "agent"));
    assert_eq!((slurm.time_limit.as_secs(), slurm.idle_exit.as_secs()), (4 * 3600, 120));
}

#[test]
fn values_are_read_with_their_units() {
    let suite = suite(
        "case_timeout = '1m 30s'\nsparse = ['./src//lib/']\n\
         [suite.a.nightly]\nschedule = '@daily'\nsize = '2MiB'\ntime_zone = 'Asia/Tokyo'",
    );
    assert_eq!(suite.recipe().case_timeout_ms, 90_000);
    assert_eq!(suite.recipe().sparse, ["src/lib"]);
    assert_eq!(suite.nightly.unwrap().size, Some(2 << 20));
}

#[test]
fn a_suite_that_asks_for_the_network_has_it_in_each_variant() {
    assert!(!suite("").recipe().network);
    assert!(suite("network = true\n[suite.a.variant.v]").variant("v").unwrap().network);
}

#[test]
fn later_policies_override_earlier_ones_key_by_key() {
    let suite = suite(
        "resolution = '3%'\nmax_rounds = 20\n\
         [[suite.a.policy]]\ncases = '^sort/'\nresolution = '10%'\nsmallest_effect = '5 %'\n\
         [[suite.a.policy]]\ncases = 'i8'\nresolution = '0.5%'",
    );
    let policy = |resolution, smallest_effect| Overrides {
        resolution: Some(resolution),
        smallest_effect,
        max_rounds: Some(20),
    };
    assert_eq!(suite.policy("scan/i32"), policy(0.03, None));
    assert_eq!(suite.policy("sort/i32"), policy(0.1, Some(0.05)));
    assert_eq!(suite.policy("sort/i8"), policy(0.005, Some(0.05)));
}

#[test]
fn a_repo_is_a_url_or_a_path_from_the_file() {
    let repo = |text: &str| {
        let config = parse(&SMALLEST.replace("'.'", &format!("'{text}'"))).unwrap();
        config.suites["a"].repo.clone()
    };
    for url in ["https://example.org/x.git", "git@example.org:x.git", "file:///srv/x"] {
        assert_eq!(repo(url), Repo::Url(url.into()));
    }
    for (text, path) in [(".", "/team"), ("lib/a:b", "/team/lib/a:b"), ("/srv/x", "/srv/x")] {
        assert_eq!(repo(text), Repo::Path(path.into()));
    }
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (extra, cause) in [
        ("brnach = 'x'", "line 5: unknown key `brnach`: did you mean `branch`?"),
        ("case-timeout = '1s'", "did you mean `case_timeout`?"),
        ("ARGS = []", "did you mean `args`?"),
        ("zzz = 1", "choose from repo, branch"),
        ("[suites.b]", "did you mean `suite`?"),
        (
            "[suite.a.nightly]\nshedule = ''",
            "line 6: unknown key `shedule`: did you mean `schedule`?",
        ),
        ("[[suite.a.policy]]\ncase = ''", "did you mean `cases`?"),
        ("[slurm.x]\npartiton = ''", "did you mean `partition`?"),
        ("[suite.b]\nharness = 'google_benchmark'", "did you mean `google-benchmark`?"),
        ("[suite.b]\nharness = 'native'", "missing key `repo`"),
        ("resolution = 0.02", "line 5: give a percentage with its sign"),
        ("resolution = '200%'", "below 100%"),
        ("deadline = 60", "with its unit"),
        ("deadline = '0s'", "from 1ms"),
        ("max_rounds = 0", "at least 1"),
        ("files = ['../x']", "without .."),
        ("files = ['/etc/*']", "relative to the checkout"),
        ("files = ['a/[']", "not a glob"),
        ("sparse = ['src/*']", "is a glob"),
        ("branch = '--upload-pack=x'", "must not begin with `-`"),
        ("[[suite.a.policy]]\ncases = '('", "unclosed group"),
        ("[suite.a.nightly]\nschedule = 'nightly'", "not a cron expression"),
        ("[suite.a.nightly]\ntime_zone = 'Mars'", "not an IANA time zone"),
        ("[suite.a.nightly]\nwebhook = 'example.org'", "begins with http"),
    ] {
        let error = parse(&format!("{SMALLEST}{extra}")).unwrap_err();
        assert!(error.contains(cause), "{extra}: {error}");
    }
}

#[test]
fn suites_that_cannot_work_are_refused() {
    let nvbench = SMALLEST.replace("native", "nvbench");
    for (text, cause) in [
        (SMALLEST.replace("suite.a", "suite.'../a'"), "a name is"),
        (SMALLEST.replace("suite.a", "suite.'..'"), "a name is"),
        (SMALLEST.replace("'bench'", ""), "at least one glob"),
        (SMALLEST.replace("suite.a", "suite"), "[suite.NAME]"),
        (format!("{nvbench}args = ['-a', 'T=I32']"), "cannot hold `-a`"),
        (format!("{nvbench}nightly = {{ schedule = '@daily', seed = 1 }}"), "no `size` or `seed`"),
    ] {
        let error = parse(&text).unwrap_err();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn choosing_a_suite_explains_itself() {
    let two = SMALLEST.replace(".a]", ".rocprim]") + &SMALLEST.replace(".a]", ".cub]");
    let config = parse(&two).unwrap();
    let error = |name| config.suite(name).unwrap_err().to_string();
    assert_eq!(config.suite(Some("cub")).unwrap().name, "cub");
    assert_eq!(error(None), "choose a suite with --suite: cub, rocprim");
    assert_eq!(error(Some("rocPRIM")), "unknown suite `rocPRIM`: did you mean `rocprim`?");
    assert!(parse("").unwrap().suite(None).unwrap_err().to_string().contains("no suite"));
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("primfleet.toml");
    let load = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        Config::load(&path).map(|config| config.suites["a"].recipe()).map_err(|e| e.to_string())
    };
    let text = format!("{SMALLEST}build = '''\nmake\nmake bench\n'''\n");
    let clean = load(text.as_bytes()).unwrap();
    let windows = format!("\u{feff}# Café\r\n{}", text.replace('\n', "\r\n"));
    assert_eq!(load(windows.as_bytes()).unwrap(), clean);
    let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(load(&utf16).unwrap(), clean);
    assert!(load(b"a = 1\nb = 'caf\xe9'\n").unwrap_err().ends_with("line 2 is not UTF-8 text"));
    assert!(load(&vec![b'#'; 2 << 20]).unwrap_err().contains("limit of 1 MiB"));
}

#[test]
fn the_rocprim_example_loads() {
    let config = Config::load(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/rocprim.toml"));
    let recipe = config.unwrap().suite(None).unwrap().recipe();
    assert_eq!(recipe.harness, "primbench");
    assert!(recipe.sparse.contains(&"shared/primbench".to_owned()));
}
