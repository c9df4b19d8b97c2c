//! The verdicts for a terminal.

use comfy_table::{CellAlignment, Table, presets};

use crate::{
    Analysis, Verdict, VerdictRow,
    model::{Pairing, Problem, ProblemKind},
    rule::COVERAGE,
    text::{counted, duration, one_line, percent, threshold},
};

/// The verdicts that are listed, most urgent first, each with the most rows that it gets.
const LISTED: [(Verdict, usize); 9] = [
    (Verdict::Broken, 50),
    (Verdict::Regressed, 50),
    (Verdict::Improved, 20),
    (Verdict::Fixed, 20),
    (Verdict::Inconclusive, 10),
    (Verdict::New, 10),
    (Verdict::Removed, 10),
    (Verdict::Unsupported, 5),
    (Verdict::Unchanged, 0),
];
const LOG_LINES: usize = 20;

impl Analysis {
    /// Problems, then what changed, then the counts. Ends with a newline.
    pub fn table(&self) -> String {
        let info = &self.data.info;
        let mut lines: Vec<String> = info.problems.iter().flat_map(problem_lines).collect();
        lines.extend(info.notes.iter().map(|note| format!("note: {}", one_line(note))));
        if info.pairing == Pairing::Unpaired {
            lines.push(
                "note: the two sides were not paired: they were measured at different times".into(),
            );
        }
        let sections = [lines, self.changes(), vec![self.counts()]];
        let sections =
            sections.iter().filter(|lines| !lines.is_empty()).map(|lines| lines.join("\n") + "\n");
        sections.collect::<Vec<_>>().join("\n")
    }

    /// Each row has its reason on a line of its own, as case ids leave no room beside them.
    fn changes(&self) -> Vec<String> {
        let mut table = Table::new();
        let interval = format!("{} interval", threshold(COVERAGE));
        table.load_preset(presets::NOTHING);
        table.set_header(["verdict", "change", &interval, "base", "head", "arch", "case"]);
        let (mut reasons, mut left_out) = (Vec::new(), Vec::new());
        for (verdict, most) in LISTED {
            let mut rows: Vec<_> =
                self.verdicts.iter().filter(|row| row.verdict == verdict).collect();
            let size = |row: &VerdictRow| row.change.map_or(0.0, f64::abs);
            rows.sort_by(|a, b| {
                b.fails_run().cmp(&a.fails_run()).then(size(b).total_cmp(&size(a)))
            });
            for row in rows.iter().take(most) {
                table.add_row(self.cells(row));
                reasons.push(format!("    {}", one_line(&row.reason)));
            }
            if most > 0 && rows.len() > most {
                left_out.push(format!("... and {} more {}", rows.len() - most, verdict.name()));
            }
        }
        if reasons.is_empty() {
            return Vec::new();
        }
        for (index, column) in table.column_iter_mut().enumerate() {
            column.set_padding((0, 2));
            if (1..=4).contains(&index) {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        let mut rows = table.lines().map(|line| line.trim_end().to_owned());
        let header = rows.next();
        header
            .into_iter()
            .chain(rows.zip(reasons).flat_map(<[String; 2]>::from))
            .chain(left_out)
            .collect()
    }

    fn cells(&self, row: &VerdictRow) -> [String; 7] {
        let platform = self.data.platform_of(row.case);
        let alike =
            self.data.info.platforms.iter().filter(|other| other.platform.arch == platform.arch);
        let name = match alike.count() {
            1 => platform.arch.clone(),
            _ => format!("{} {} {}", platform.arch, platform.model, platform.partition),
        };
        let interval = row.change_low.zip(row.change_high);
        [
            row.verdict.name().into(),
            row.change.map(percent).unwrap_or_default(),
            interval
                .map(|(low, high)| format!("{} to {}", percent(low), percent(high)))
                .unwrap_or_default(),
            row.base_ns.map(duration).unwrap_or_default(),
            row.head_ns.map(duration).unwrap_or_default(),
            one_line(&name),
            one_line(&self.data.cases[row.case].case),
        ]
    }

    fn counts(&self) -> String {
        if self.verdicts.is_empty() {
            return "Nothing was measured.".into();
        }
        let old =
            self.verdicts.iter().filter(|row| row.verdict == Verdict::Broken && row.broken_in_base);
        let old = old.count();
        let counts = LISTED.iter().filter_map(|&(verdict, _)| match self.count(verdict) {
            0 => None,
            count if verdict == Verdict::Broken && old > 0 => {
                Some(format!("{count} broken ({old} at base too)"))
            }
            count => Some(format!("{count} {}", verdict.name())),
        });
        format!(
            "{}: {}",
            counted(self.verdicts.len(), "verdict"),
            counts.collect::<Vec<_>>().join(", ")
        )
    }
}

fn problem_lines(problem: &Problem) -> Vec<String> {
    let kind = match problem.kind {
        ProblemKind::BadInput => "bad input",
        ProblemKind::HeadDoesNotBuild => "head does not build",
        ProblemKind::BaseDoesNotBuild => "base does not build",
        ProblemKind::Incomplete => "incomplete",
    };
    let place =
        if problem.arch.is_empty() { String::new() } else { format!(" on {}", problem.arch) };
    let log: Vec<&str> = problem.log.trim_end().lines().collect();
    let tail = log[log.len().saturating_sub(LOG_LINES)..].iter();
    let heading = one_line(&format!("{kind}{place}: {}", problem.message));
    [heading].into_iter().chain(tail.map(|line| one_line(&format!("| {line}")))).collect()
}
