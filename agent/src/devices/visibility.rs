//! Which GPUs the environment lets this process use, read as the vendors' runtimes read it.

use std::env;

use anyhow::ensure;

pub const ROCR: &str = "ROCR_VISIBLE_DEVICES";
pub const HIP: &str = "HIP_VISIBLE_DEVICES";
pub const CUDA: &str = "CUDA_VISIBLE_DEVICES";

#[derive(Clone, Debug, Default)]
pub struct Visibility {
    pub rocr: Option<String>,
    pub hip: Option<String>,
    pub cuda: Option<String>,
    /// Whether CUDA numbers its devices by PCI address, as NVML does, rather than fastest first.
    pub pci_order: bool,
}

impl Visibility {
    pub fn from_environment() -> Self {
        Visibility {
            rocr: env::var(ROCR).ok(),
            hip: env::var(HIP).ok().filter(|list| !list.is_empty()),
            cuda: env::var(CUDA).ok(),
            pci_order: env::var("CUDA_DEVICE_ORDER").is_ok_and(|order| order == "PCI_BUS_ID"),
        }
    }

    /// Begins a message, as in "`CUDA_VISIBLE_DEVICES=9` hides".
    pub fn what_hides(&self) -> String {
        let lists = [(ROCR, &self.rocr), (HIP, &self.hip), (CUDA, &self.cuda)];
        let set =
            lists.iter().filter_map(|(name, list)| Some(format!("{name}={}", list.as_ref()?)));
        format!("`{}` hides", set.collect::<Vec<_>>().join(" "))
    }

    /// The positions of the visible AMD GPUs. ROCr filters first, and HIP filters what is left.
    pub fn amd(&self, uuids: &[String]) -> Vec<usize> {
        let first = select(self.rocr.as_deref(), uuids);
        // Slurm sets these variables to one list, and means it once.
        let second = self.hip.as_ref().or(self.cuda.as_ref());
        let second = second.filter(|list| Some(*list) != self.rocr.as_ref());
        let left: Vec<String> = first.iter().map(|&at| uuids[at].clone()).collect();
        select(second.map(String::as_str), &left).into_iter().map(|at| first[at]).collect()
    }

    /// The positions of the visible NVIDIA GPUs, which are given in PCI order.
    pub fn nvidia(&self, uuids: &[String], all_alike: bool) -> anyhow::Result<Vec<usize>> {
        let chosen = select(self.cuda.as_deref(), uuids);
        let mut entries = self.cuda.iter().flat_map(|list| list.split(','));
        let by_index = entries.any(|entry| entry.trim().parse::<usize>().is_ok());
        ensure!(
            !by_index || all_alike || self.pci_order || chosen.len() == uuids.len(),
            "{CUDA} holds indices, which are ambiguous among GPUs of different models: \
             set CUDA_DEVICE_ORDER=PCI_BUS_ID, or list UUIDs"
        );
        Ok(chosen)
    }
}

/// An entry is an index or the start of one UUID. A list ends at the first entry that is neither,
/// or that repeats a device.
fn select(list: Option<&str>, uuids: &[String]) -> Vec<usize> {
    let Some(list) = list else { return (0..uuids.len()).collect() };
    let mut chosen = Vec::new();
    for entry in list.split(',').map(|entry| entry.trim().to_lowercase()) {
        let is_named = |&at: &usize| match entry.parse::<usize>() {
            Ok(index) => index == at,
            Err(_) => entry.starts_with("gpu-") && uuids[at].to_lowercase().starts_with(&entry),
        };
        match (0..uuids.len()).filter(is_named).collect::<Vec<_>>()[..] {
            [at] if !chosen.contains(&at) => chosen.push(at),
            _ => break,
        }
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    fn uuids() -> Vec<String> {
        ["GPU-aa11", "GPU-aa22", "GPU-bb33", "GPU-cc44"].map(String::from).into()
    }

    #[test]
    fn a_list_takes_indices_and_uuids_up_to_its_first_bad_entry() {
        for (list, expected) in [
            ("2, 0", &[2, 0][..]),
            ("GPU-BB,1", &[2, 1]),
            ("1,-1,2", &[1]),
            ("3,GPU-aa,0", &[3]),
            ("1,1,2", &[1]),
            ("4", &[]),
            ("", &[]),
            ("NoDevFiles", &[]),
        ] {
            assert_eq!(select(Some(list), &uuids()), expected, "{list}");
        }
    }

    #[test]
    fn hip_indexes_what_rocr_leaves_unless_it_repeats_the_list() {
        let some = |list: &str| Some(list.to_owned());
        let rocr = Visibility { rocr: some("2,3"), ..Default::default() };
        assert_eq!(Visibility { hip: some("1"), ..rocr.clone() }.amd(&uuids()), [3]);
        assert_eq!(Visibility { cuda: some("0"), ..rocr.clone() }.amd(&uuids()), [2]);
        assert_eq!(Visibility { cuda: some("2,3"), ..rocr }.amd(&uuids()), [2, 3]);
    }

    #[test]
    fn indices_among_unlike_nvidia_gpus_need_the_pci_order() {
        let second = Visibility { cuda: Some("1".into()), ..Default::default() };
        assert_eq!(second.nvidia(&uuids(), true).unwrap(), [1]);
        assert!(second.nvidia(&uuids(), false).is_err());
        assert_eq!(Visibility { pci_order: true, ..second }.nvidia(&uuids(), false).unwrap(), [1]);
    }
}
