//! What became of a kernel's machine code between base and head.

use std::cmp::Reverse;

use serde::Serialize;
use strum::{EnumString, IntoStaticStr};

use crate::{Better, format::number};

/// What a compiled kernel takes from the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Resources {
    /// For each thread. On AMD these are VGPRs, with the accumulator registers.
    pub registers: u32,
    /// For each block.
    pub shared_bytes: u64,
    /// Private memory outside registers, for each thread.
    pub scratch_bytes: u64,
    /// Spilled VGPRs. A cubin does not record its spills: they are part of its scratch memory.
    pub spills: Option<u32>,
    pub code_bytes: u64,
    /// The most waves that can be resident, as a part of the hardware's limit. Absent for an
    /// architecture whose limits are not known.
    pub occupancy: Option<f64>,
}

impl Resources {
    /// The names by which a metric can gate them.
    pub const NAMES: [&str; 6] =
        ["registers", "shared_bytes", "scratch_bytes", "spills", "code_bytes", "occupancy"];

    /// Which way a resource is better; `None` if none has this name.
    pub fn better(name: &str) -> Option<Better> {
        let better = if name == "occupancy" { Better::Higher } else { Better::Lower };
        Resources::NAMES.contains(&name).then_some(better)
    }

    pub fn get(&self, name: &str) -> Option<f64> {
        match name {
            "registers" => Some(self.registers.into()),
            "shared_bytes" => Some(self.shared_bytes as f64),
            "scratch_bytes" => Some(self.scratch_bytes as f64),
            "spills" => self.spills.map(f64::from),
            "code_bytes" => Some(self.code_bytes as f64),
            "occupancy" => self.occupancy,
            _ => None,
        }
    }
}

/// In the order in which they matter to a reviewer.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    EnumString,
    IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum KernelState {
    Changed,
    Added,
    Removed,
    #[default]
    Same,
}

impl KernelState {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// A kernel of a binary, for one architecture, on both sides. JSON and parquet use these names.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct KernelRow {
    pub binary: String,
    pub arch: String,
    /// Demangled, as head has it.
    pub kernel: String,
    /// The parts of that name which tell it from the binary's other kernels.
    pub short_name: String,
    /// Its predecessor's name, if that differs.
    pub base_kernel: Option<String>,
    /// How the two names differ, such as `8u to 16u`.
    pub name_change: Option<String>,
    pub state: KernelState,
    /// Absent on a side that lacks the kernel, or whose machine code was not read.
    pub base: Option<Resources>,
    pub head: Option<Resources>,
    /// A unified diff of the disassembly.
    pub diff: Option<String>,
    /// A case whose `kernel_set` is among these may launch this kernel.
    pub kernel_sets: Vec<u32>,
}

impl KernelRow {
    pub fn differs(&self) -> bool {
        self.state != KernelState::Same
    }

    /// Sorts first the kernels that are likeliest to explain a change in time: by occupancy lost,
    /// then by new spills, then by how far each resource moved either way.
    pub fn rank(&self) -> impl Ord + use<> {
        let (base, head) = (self.base.unwrap_or_default(), self.head.unwrap_or_default());
        let occupancy_lost = match base.occupancy.zip(head.occupancy) {
            Some((base, head)) => (1000.0 * (base - head)) as i64,
            None => 0,
        };
        let weight = (
            occupancy_lost.max(0),
            head.spills.unwrap_or(0).saturating_sub(base.spills.unwrap_or(0)),
            head.scratch_bytes.saturating_sub(base.scratch_bytes),
            occupancy_lost.abs(),
            head.scratch_bytes.abs_diff(base.scratch_bytes),
            head.registers.abs_diff(base.registers),
            head.shared_bytes.abs_diff(base.shared_bytes),
            head.code_bytes.abs_diff(base.code_bytes),
        );
        (self.state, Reverse(weight))
    }

    /// `VGPRs 41 to 76, occupancy 100% to 75%, code 4,096 to 5,120 B`
    pub fn change_text(&self) -> String {
        let registers = if self.arch.starts_with("gfx") { "VGPRs" } else { "registers" };
        let figures = |resources: Resources| {
            let amount = |value: u64| number(value as usize);
            let percent = resources.occupancy.map_or(0.0, |part| (100.0 * part).round());
            [
                (registers, amount(resources.registers.into()), ""),
                ("occupancy", format!("{percent}%"), ""),
                ("spills", amount(resources.spills.unwrap_or(0).into()), ""),
                ("scratch", amount(resources.scratch_bytes), " B"),
                ("shared memory", amount(resources.shared_bytes), " B"),
                ("code", amount(resources.code_bytes), " B"),
            ]
        };
        let mut parts: Vec<String> = match (self.state, self.base, self.head) {
            (KernelState::Changed, Some(base), Some(head)) => {
                let both = figures(base).into_iter().zip(figures(head));
                both.filter(|(base, head)| base != head)
                    .map(|((name, base, unit), (_, head, _))| {
                        format!("{name} {base} to {head}{unit}")
                    })
                    .collect()
            }
            (KernelState::Added, _, Some(head)) => {
                let used =
                    figures(head).into_iter().filter(|(_, value, _)| !value.starts_with('0'));
                let used = used.map(|(name, value, unit)| format!("{name} {value}{unit}"));
                ["added".to_owned()].into_iter().chain(used).collect()
            }
            (state, ..) => vec![state.name().to_owned()],
        };
        if parts.is_empty() {
            parts.push("other instructions or constants, in the same resources".to_owned());
        }
        if let Some(change) = &self.name_change {
            parts.push(format!("in its name {change}"));
        }
        parts.join(", ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changed(edit: fn(&mut Resources)) -> KernelRow {
        let base = Resources {
            registers: 41,
            spills: Some(0),
            code_bytes: 4096,
            occupancy: Some(1.0),
            ..Resources::default()
        };
        let mut head = base;
        edit(&mut head);
        let (state, arch) = (KernelState::Changed, "gfx942".into());
        KernelRow { state, arch, base: Some(base), head: Some(head), ..KernelRow::default() }
    }

    #[test]
    fn the_most_telling_change_comes_first() {
        let mut rows = [
            KernelRow { state: KernelState::Added, base: None, ..changed(|_| {}) },
            changed(|_| {}),
            changed(|it| it.code_bytes = 9000),
            changed(|it| it.registers = 43),
            changed(|it| (it.spills, it.scratch_bytes) = (Some(3), 16)),
            changed(|it| (it.registers, it.occupancy) = (76, Some(0.75))),
        ];
        rows.sort_by_key(KernelRow::rank);
        let expected = [
            "VGPRs 41 to 76, occupancy 100% to 75%",
            "spills 0 to 3, scratch 0 to 16 B",
            "VGPRs 41 to 43",
            "code 4,096 to 9,000 B",
            "other instructions or constants, in the same resources",
            "added, VGPRs 41, occupancy 100%, code 4,096 B",
        ];
        assert_eq!(rows.map(|row| row.change_text()), expected);
    }
}
