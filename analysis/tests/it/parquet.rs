//! The three parquet files: what goes in comes out, in this release and in later ones.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use crate::synthetic::SyntheticRun;
use polars::prelude::{DataFrame, KeyValueMetadata, ParquetReader, ParquetWriter, SerReader};
use primfleet_analysis::{Analysis, Verdict, model::RunData};
use tempfile::{TempDir, tempdir};

use crate::verdicts::varied_run;

fn written(data: RunData) -> (Analysis, TempDir) {
    let (analysis, dir) = (Analysis::of(data), tempdir().unwrap());
    analysis.write_parquet(dir.path()).unwrap();
    (analysis, dir)
}

fn frame(path: PathBuf) -> DataFrame {
    ParquetReader::new(File::open(path).unwrap()).finish().unwrap()
}

fn in_crate(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

#[test]
fn a_run_reads_back_as_it_was() {
    let mut unmeasured = varied_run();
    unmeasured.measurements.clear();
    let mut default_size = SyntheticRun::new(1).platforms(&["gfx942", "sm_90"]).build();
    (default_size.info.size, default_size.info.seed) = (None, Some(3));
    let several_row_groups = SyntheticRun::new(1).cases(2).rounds(1).samples(140_000).build();
    for data in [varied_run(), RunData::default(), unmeasured, default_size, several_row_groups] {
        let (analysis, dir) = written(data);
        assert!(Analysis::read_parquet(dir.path()).unwrap() == analysis);
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 5);
    }
}

#[test]
fn stored_verdicts_and_times_outlive_the_samples() {
    let (mut analysis, dir) = written(varied_run());
    analysis.verdicts[0].verdict = Verdict::Unchanged;
    analysis.write_parquet(dir.path()).unwrap();
    fs::remove_file(dir.path().join("samples.parquet")).unwrap();
    let read = Analysis::read_parquet(dir.path()).unwrap();
    let times = |analysis: &Analysis| {
        analysis.data.measurements.iter().map(|m| m.time_ns()).collect::<Vec<_>>()
    };
    assert_eq!((times(&read), &read.verdicts), (times(&analysis), &analysis.verdicts));
}

#[test]
fn parameters_are_columns_that_never_hide_another() {
    let (analysis, dir) = written(varied_run());
    let results = frame(dir.path().join("results.parquet"));
    let text = |name| results.column(name).unwrap().str().unwrap().get(0);
    let number = |name| results.column(name).unwrap().f64().unwrap().get(0);
    assert_eq!(
        [text("key_type"), text("parameter_Size"), text("side")],
        [Some("i32"), Some("1"), Some("base")]
    );
    assert_eq!(text("commit"), Some(analysis.data.info.base_commit.as_str()));
    assert_eq!(
        number("bytes_per_second"),
        number("time_ns").map(|ns| f64::from(128 << 20) * 1e9 / ns)
    );
}

#[test]
fn every_column_is_documented() {
    let page = fs::read_to_string(in_crate("../docs/parquet.md")).unwrap();
    let (_, dir) = written(SyntheticRun::new(1).case_ids(vec!["plain".into()]).build());
    for file in fs::read_dir(dir.path()).unwrap() {
        for column in frame(file.unwrap().path()).columns() {
            assert!(page.contains(&format!("`{}`", column.name())), "{}", column.name());
        }
    }
}

#[test]
fn files_that_cannot_be_trusted_are_refused_by_name() {
    let refusal = |spoil: &dyn Fn(&Path)| {
        let (_, dir) = written(varied_run());
        spoil(&dir.path().join("results.parquet"));
        Analysis::read_parquet(dir.path()).unwrap_err().to_string()
    };
    let rewritten = |metadata: &[(&str, &str)]| {
        refusal(&|path| {
            let mut rows = frame(path.into());
            let pairs = metadata.iter().map(|&(key, value)| (key.into(), value.into())).collect();
            let writer = ParquetWriter::new(File::create(path).unwrap());
            writer
                .with_key_value_metadata(Some(KeyValueMetadata::from_static(pairs)))
                .finish(&mut rows)
                .unwrap();
        })
    };
    let version = "primfleet.format_version";
    assert!(rewritten(&[(version, "2")]).contains("results.parquet has format version 2, but"));
    assert!(rewritten(&[]).contains("results.parquet is not as primfleet wrote it"));
    assert!(
        rewritten(&[(version, "1"), ("primfleet.run", "{}")]).contains("are of different runs")
    );
    assert!(refusal(&|path| fs::write(path, "PAR1").unwrap()).contains("results.parquet: "));
    assert!(
        refusal(&|path| fs::remove_file(path).unwrap()).contains("results.parquet: No such file")
    );
}

/// The files hold a synthetic run, written by the first release. Never write them again.
#[test]
fn format_1_still_opens() {
    let analysis = Analysis::read_parquet(&in_crate("tests/fixtures/format-1")).unwrap();
    assert!(Verdict::ALL.into_iter().all(|verdict| analysis.count(verdict) > 0));
    assert_eq!(
        (analysis.data.info.suite.as_str(), analysis.exit_status().code()),
        ("synthetic", 1)
    );
    assert_eq!(analysis.data.cases[0].parameters.get("key_type").unwrap(), "i32");
    assert_eq!(
        analysis.data.measurements[0].samples_ns[..],
        [222093.0, 221534.0, 221589.0, 223460.0, 221883.0]
    );
    assert_eq!(analysis.data.measurements[0].invocation.sensors.core_mhz, Some(2100.0));
}

/// Runs the page's Python and SQL examples beside a run, and returns what each printed.
#[test]
#[ignore = "needs python3 with polars, duckdb and pyarrow"]
fn the_documented_examples_run() {
    let dir = tempdir().unwrap();
    Analysis::of(varied_run()).write_parquet(&dir.path().join("out")).unwrap();
    let page = fs::read_to_string(in_crate("../docs/parquet.md")).unwrap();
    let run = |(language, code): (&str, &str)| {
        let arguments = match language {
            "python" => vec!["-c", code],
            "sql" => {
                vec!["-c", "import duckdb, sys; print(duckdb.sql(sys.argv[1]).fetchall())", code]
            }
            _ => return None,
        };
        let output =
            Command::new("python3").args(arguments).current_dir(dir.path()).output().unwrap();
        assert!(output.status.success(), "{code}\n{}", String::from_utf8_lossy(&output.stderr));
        Some(String::from_utf8(output.stdout).unwrap())
    };
    let printed: Vec<String> = page
        .split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| run(block.split_once('\n')?))
        .collect();
    let expected = [
        "slow/key_type",
        "i32",
        "slow/key_type",
        "('slow/key_type: i32, Size: 1', 'gfx942', 'base'",
        "verdicts 1 10 synthetic",
    ];
    assert_eq!(printed.len(), expected.len());
    for (printed, expected) in printed.iter().zip(expected) {
        assert!(printed.contains(expected), "{printed}");
    }
}

#[test]
fn a_run_of_several_row_groups_reads_back_as_it_was() {
    let data = SyntheticRun::new(1).cases(1700).rounds(10).samples(9).build();
    assert!(data.measurements.len() > 1 << 15);
    let (analysis, dir) = (Analysis::of(data), tempfile::tempdir().unwrap());
    analysis.write_parquet(dir.path()).unwrap();
    assert!(Analysis::read_parquet(dir.path()).unwrap() == analysis);
}
