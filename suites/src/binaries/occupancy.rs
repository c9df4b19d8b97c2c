//! How many waves of a kernel can be resident, given its registers and its shared memory.
//!
//! AMD's limits are those that LLVM's back end uses, and NVIDIA's those of the CUDA programming guide.

use primfleet_model::Resources;

const KIB: u64 = 1024;
/// An AMD compute unit or workgroup processor, like an NVIDIA multiprocessor, has four SIMDs.
const SIMDS: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Hardware {
    wave_size: u64,
    /// For each SIMD: the most waves, and as many as the kernel's scalar registers allow.
    waves: u64,
    scalar_waves: u64,
    /// For each lane of a SIMD, and the step in which they are allocated.
    registers: u64,
    register_step: u64,
    /// For the four SIMDs together.
    shared_bytes: u64,
    blocks: u64,
}

impl Hardware {
    pub fn amd(arch: &str, wave_size: u32, scalar_registers: u32) -> Option<Hardware> {
        let is = |prefixes: &[&str]| prefixes.iter().any(|prefix| arch.starts_with(prefix));
        // On RDNA, registers are counted here for waves of 32.
        let (waves, registers, register_step, shared_kib) = match () {
            _ if is(&["gfx950"]) => (8, 512, 8, 160),
            _ if is(&["gfx90a", "gfx94", "gfx9-4"]) => (8, 512, 8, 64),
            _ if is(&["gfx90", "gfx9-", "gfx80"]) => (10, 256, 4, 64),
            _ if is(&["gfx101", "gfx10-1"]) => (20, 1024, 8, 128),
            _ if is(&["gfx1100", "gfx1101", "gfx1151", "gfx120"]) => (16, 1536, 24, 128),
            _ if is(&["gfx103", "gfx10-3", "gfx11"]) => (16, 1024, 16, 128),
            _ => return None,
        };
        let is_rdna = is(&["gfx1"]);
        let halves = if is_rdna && wave_size == 64 { 2 } else { 1 };
        let scalar_waves = match scalar_registers {
            _ if is_rdna => waves,
            ..=80 => 10,
            81..=88 => 9,
            89..=100 => 8,
            _ => 7,
        };
        Some(Hardware {
            wave_size: wave_size.max(1).into(),
            waves,
            scalar_waves,
            registers: registers / halves,
            register_step: register_step / halves,
            shared_bytes: shared_kib * KIB,
            blocks: waves * SIMDS,
        })
    }

    pub fn nvidia(arch: &str) -> Option<Hardware> {
        let (warps, shared_kib, blocks) = match arch.strip_prefix("sm_")?.parse().ok()? {
            70 | 72 => (64, 96, 32),
            75 => (32, 64, 16),
            80 => (64, 164, 32),
            86 => (48, 100, 16),
            87 => (48, 164, 16),
            89 | 120 | 121 => (48, 100, 24),
            90 | 100 | 103 => (64, 228, 32),
            _ => return None,
        };
        Some(Hardware {
            wave_size: 32,
            waves: warps / SIMDS,
            scalar_waves: warps / SIMDS,
            registers: 512,
            register_step: 8,
            shared_bytes: shared_kib * KIB,
            blocks,
        })
    }

    /// From 0 to 1. With no block size, only the registers count.
    pub fn occupancy(&self, resources: &Resources, block_size: Option<u32>) -> f64 {
        let allocated = u64::from(resources.registers.max(1)).next_multiple_of(self.register_step);
        let mut waves = (self.registers / allocated).min(self.waves).min(self.scalar_waves);
        if let Some(threads) = block_size {
            let blocks = (self.shared_bytes / resources.shared_bytes.max(1)).min(self.blocks);
            let block_waves = u64::from(threads.max(1)).div_ceil(self.wave_size);
            let blocks = blocks.min(self.waves * SIMDS / block_waves);
            waves = waves.min((blocks * block_waves).div_ceil(SIMDS));
        }
        waves as f64 / self.waves as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scarcest_resource_sets_the_occupancy() {
        let (mi300, h100) = (Hardware::amd("gfx942", 64, 30), Hardware::nvidia("sm_90"));
        for (hardware, registers, shared_bytes, block_size, expected) in [
            (mi300, 41, 0, Some(256), 1.0),
            (mi300, 76, 0, Some(256), 0.75),
            (mi300, 41, 32 * KIB, Some(256), 0.25),
            (Hardware::amd("gfx942", 64, 102), 8, 0, Some(256), 0.875),
            (Hardware::amd("gfx1100", 32, 102), 96, 0, Some(256), 1.0),
            (Hardware::amd("gfx1100", 32, 30), 97, 0, Some(256), 0.75),
            (h100, 32, 0, None, 1.0),
            (h100, 33, 0, None, 0.75),
            (h100, 32, 100 * KIB, Some(256), 0.25),
        ] {
            let resources = Resources { registers, shared_bytes, ..Resources::default() };
            assert_eq!(
                hardware.unwrap().occupancy(&resources, block_size),
                expected,
                "{resources:?}"
            );
        }
        assert_eq!(Hardware::amd("gfx1250", 32, 30), None);
    }
}
