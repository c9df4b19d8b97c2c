//! `report.html`. What a reviewer needs first is plain HTML; the long tables are drawn by script,
//! a page at a time.

mod data;
mod environment;
pub(super) mod kernels;
mod night;
mod overview;

use std::io;

use maud::{Markup, html};

use super::{
    architectures::Architectures,
    headline::{Answer, Headline},
    view::View,
};
use crate::page;
use primfleet_model::format::{self, count, number};

/// Further reasons for not running are left to the table of cases.
const OMISSIONS: usize = 50;
/// Likewise for the cases of a list, and of a log.
const LISTED: usize = 20;
/// `failures.log` has more of each.
const LOG_CHARS: usize = 8000;

pub fn write(view: &View, to: impl io::Write) -> io::Result<()> {
    let headline = Headline::of(view);
    let compared = Architectures::compare(&view.rows, view.platforms.len());
    let measured = !compared.summaries.is_empty();
    let omitted = omissions(view);
    let body = html! {
        nav {
            b { "primfleet" @if !view.info.suite.is_empty() { " · " (view.info.suite) } }
            a.served hidden href="/" { "Front page" }
            a.served hidden href={ "/suites/" (view.info.suite) } { "Suite" }
            a.served hidden href={ "/runs/" (view.info.run) } { "Run and culprits" }
            @if !view.rows.is_empty() { a href="#cases" { "Cases" } }
            @if !view.analysis.data.kernels.is_empty() { a href="#kernels" { "Kernels" } }
            @if measured { a href="#architectures" { "Architectures" } }
            @if omitted.is_some() { a href="#omitted" { "What did not run" } }
            @if !view.analysis.data.logs.logs.is_empty() { a href="#logs" { "Logs" } }
            a href="#environment" { "Environment" }
        }
        (header(view, &headline))
        (problems(view))
        @if let Some(of_night) = &view.night { (night::culprits(of_night)) }
        @if !view.rows.is_empty() {
            .pair { (overview::groups(view)) (overview::heat_map(view)) }
        }
        @if let Some(of_night) = &view.night { (night::earlier(of_night)) }
        @if !view.rows.is_empty() {
            (listings(view))
            (geomeans(view))
            (kernels::section(&view.analysis.data.kernels, &view.info.run))
            (cases(view))
        }
        @if measured { (architectures(view, &compared)) }
        @if let Some(omitted) = omitted { (omitted) }
        (logs(view))
        (environment::render(view))
    };
    page::write(
        to,
        &headline.title,
        body,
        &data::Data::of(view, &compared),
        include_str!("report.js"),
    )
}

fn header(view: &View, headline: &Headline) -> Markup {
    let info = view.info;
    let tone = match headline.answer {
        Answer::Fail => "fail",
        Answer::Unknown => "unknown",
        Answer::Pass => "pass",
        Answer::Info => "info",
    };
    html! {
        header class=(tone) {
            h1 { (headline.title) }
            @if !info.head_subject.is_empty() { p.lead { (info.head_subject) } }
            p.soft {
                @if !info.head_commit.is_empty() {
                    code title=(info.head_commit) { (info.sides()[1]) }
                    @if !info.base_commit.is_empty() {
                        " against " code title=(info.base_commit) { (info.sides()[0]) }
                    }
                    " · "
                }
                (headline.detail)
            }
            .counts {
                @for (verdict, n) in view.analysis.counts() {
                    a class=(verdict.name()) href="#cases" data-verdict=(verdict.name()) { b { (number(n)) } " " (verdict.name()) }
                }
            }
            @for caveat in &headline.caveats { p.note { (caveat) } }
        }
    }
}

fn problems(view: &View) -> Markup {
    html! {
        @for problem in &view.info.problems {
            section {
                h2 { (problem.title()) }
                p { (problem.message) }
                @if !problem.log.trim().is_empty() { pre.log { (format::printable(&problem.log)) } }
            }
        }
    }
}

fn listings(view: &View) -> Markup {
    html! {
        @for listing in view.listings() {
            section {
                h2 { (listing.title) ": " (count(listing.rows.len(), "case")) }
                ul {
                    @for row in listing.rows.iter().take(LISTED).map(|&row| &view.rows[row]) {
                        li {
                            code { (row.id()) } " " small { (view.platforms[row.case.platform]) }
                            @if listing.with_reasons { br; small { (row.verdict.reason) } }
                        }
                    }
                }
                @if listing.rows.len() > LISTED { footer { "The rest are in the table of cases." } }
            }
        }
    }
}

fn geomeans(view: &View) -> Markup {
    let geomeans = view.geomeans();
    html! {
        @if !geomeans.is_empty() {
            section #geomeans {
                h2 { "Geometric mean of the changes in time" }
                .scroll { table {
                    tbody {
                        @for (label, text) in geomeans.iter().take(LISTED) { tr { th { (label) } td { (text) } } }
                    }
                } }
                @if geomeans.len() > LISTED { footer { "The rest moved less, and are in the run's JSON." } }
            }
        }
    }
}

fn logs(view: &View) -> Markup {
    let logs = &view.analysis.data.logs;
    html! {
        @if !logs.logs.is_empty() {
            section #logs {
                h2 { "Logs of failures" }
                @for log in &logs.logs {
                    details {
                        summary { (log.title()) ": " (format::list(&Vec::from_iter(log.cases.iter().take(3).map(|it| &it.case)), "and")) }
                        @for broken in log.cases.iter().take(LISTED) {
                            p { span.tag.broken { (broken.status) } " " code { (broken.case) } " " (broken.message) }
                        }
                        pre.log { (format::printable(format::tail(&log.log, LOG_CHARS))) }
                    }
                }
                @if logs.left_out > 0 { footer { (count(logs.left_out, "more log")) " not kept" } }
            }
        }
    }
}

fn cases(view: &View) -> Markup {
    html! {
        section #cases {
            h2 { "Cases" }
            .controls {
                input #search type="search" aria-label="Filter cases" placeholder="Words, key: value, a platform or a verdict; -word excludes";
                select #verdict aria-label="Verdict" {
                    option value="" { "Every verdict" }
                    @for (verdict, _) in view.analysis.counts() { option { (verdict.name()) } }
                }
                select #family aria-label="Family" {
                    option value="" { "Every family" }
                    @for (index, family) in view.families.keys().enumerate() { option value=(index) { (family) } }
                }
                select #platform aria-label="Platform" hidden[view.platforms.len() < 2] {
                    option value="" { "Every platform" }
                    @for (index, label) in view.platforms.iter().enumerate() { option value=(index) { (label) } }
                }
                button #group hidden {}
            }
            .scroll { table.stacked { thead #case-columns {} tbody #case-rows {} } }
            footer #case-count {}
            noscript { "This table needs JavaScript. The same figures are in verdicts.parquet." }
        }
    }
}

fn architectures(view: &View, compared: &Architectures) -> Markup {
    let unusual = compared.unusual.len();
    html! {
        section #architectures {
            h2 { "Architectures" }
            p.soft { "Throughput at head and, as a bar, the bytes really moved as a share of that device's measured copy bandwidth." }
            h3 { "Medians by family and type, of the cases that ran there" }
            .scroll { table.stacked { thead #summary-columns {} tbody #summary-rows {} } }
            h3 { "Case by case" }
            @if unusual > 0 {
                p { (count(unusual, "case")) " unusually slow on one architecture, given how the rest of the family does there." }
            }
            .controls {
                input #speed-search type="search" aria-label="Filter cases" placeholder="Filter by words in the name";
                select #speed-kind aria-label="Which cases" hidden[view.platforms.len() < 2] {
                    option value="" { "Every case" }
                    option value="unusual" { "Unusually slow on one architecture" }
                    option value="paths" { "Different code paths" }
                }
            }
            .scroll { table.stacked { thead #speed-columns {} tbody #speed-rows {} } }
            footer #speed-count {}
        }
    }
}

fn omissions(view: &View) -> Option<Markup> {
    let omissions = view.omissions();
    let table = html! {
        section #omitted {
            h2 { "What did not run" }
            .scroll { table.stacked {
                thead { tr { th { "Verdict" } th.figure { "Cases" } th { "On" } th { "Why" } } }
                tbody {
                    @for (index, omission) in omissions.iter().enumerate().take(OMISSIONS) {
                        tr {
                            td { span class={ "tag " (omission.verdict.name()) } { (omission.verdict.name()) } }
                            td.figure { a href="#cases" data-group=(view.groups.len() + index) { (number(omission.rows.len())) } }
                            td { (view.platforms_of(&omission.rows)) }
                            td { (omission.reason) }
                        }
                    }
                }
            } }
            @if omissions.len() > OMISSIONS {
                footer { (count(omissions.len() - OMISSIONS, "more reason")) " in the table of cases" }
            }
        }
    };
    (!omissions.is_empty()).then_some(table)
}
