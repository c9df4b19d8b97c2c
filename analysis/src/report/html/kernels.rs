//! The kernels that differ, with their resources and the diffs of their instructions.

use maud::{Markup, html};
use primfleet_model::{
    KernelRow, Resources,
    format::{count, figure, printable},
};

use crate::report::kernels::{Changes, tally};

/// How many are shown beside a group, and in all. `kernels.parquet` has the rest.
const OF_GROUP: usize = 5;
const SHOWN: usize = 300;

pub fn of_group(changes: &Changes) -> Markup {
    html! {
        p { b { (changes.title) } }
        @for kernel in changes.kernels.iter().take(OF_GROUP) { (kernel_details(kernel)) }
        @if changes.kernels.len() > OF_GROUP {
            p { a href="#kernels" { "and " (count(changes.kernels.len() - OF_GROUP, "more kernel")) } }
        }
    }
}

/// `run` is empty for a page that no coordinator serves.
pub fn section(kernels: &[KernelRow], run: &str) -> Markup {
    let differing: Vec<&KernelRow> = kernels.iter().filter(|kernel| kernel.differs()).collect();
    let back = html! { p.links { a.served hidden href={ "/runs/" (run) "#culprits" } { "Run and culprits" } } };
    html! {
        @if kernels.is_empty() {
            section #kernels .if-linked {
                h2 { "No kernels were compared" }
                p.soft { "This run found no GPU code in the suite's binaries." }
                (back)
            }
        } @else {
            section #kernels {
                h2 { (tally(kernels)) }
                (back)
                @for kernel in differing.iter().take(SHOWN) { (kernel_details(kernel)) }
                @if differing.len() > SHOWN { footer { "The rest are in kernels.parquet." } }
            }
        }
    }
}

fn kernel_details(kernel: &KernelRow) -> Markup {
    html! {
        details.kernel {
            summary {
                code { (kernel.short_name) } " " small { (kernel.arch) } " " (kernel.change_text())
                @if kernel.diff.is_some() { " " span.tag.info { "diff" } }
            }
            p { code { (kernel.kernel) } " " small { "in " (kernel.binary) } }
            @if let Some(name) = &kernel.base_kernel { p { small { "At base: " } code { (name) } } }
            @if kernel.base.or(kernel.head).is_some() { (resources(kernel)) }
            @if let Some(diff) = &kernel.diff {
                pre {
                    @for line in printable(diff).lines() {
                        @match line.chars().next() {
                            Some('+') => ins { (line) },
                            Some('-') => del { (line) },
                            _ => (line),
                        }
                        "\n"
                    }
                }
            }
        }
    }
}

fn resources(kernel: &KernelRow) -> Markup {
    html! {
        .scroll { table {
            thead { tr { th {} @for name in Resources::NAMES { th.figure { (name) } } } }
            tbody {
                @for (side, resources) in [("base", kernel.base), ("head", kernel.head)] {
                    tr {
                        th { (side) }
                        @for name in Resources::NAMES {
                            td.figure { (resources.and_then(|it| it.get(name)).map(figure).unwrap_or_default()) }
                        }
                    }
                }
            }
        } }
    }
}
