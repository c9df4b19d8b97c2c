//! AMD GPUs, from the kernel driver's topology. ROCm need not be installed.

use std::{
    collections::HashMap,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use nix::{
    errno::Errno,
    unistd::{AccessFlags, access},
};

use super::{
    Device, DeviceFiles, Found, Pin, Visibility,
    amd_package::{Dies, MI250_IDS, partitions_in},
    amd_sensors::{Sensors, Sources},
    entries, number, text,
};

const KFD: &str = "sys/class/kfd/kfd";
const ACCESS_HINT: &str =
    "the agent's user must be in the `render` group, and a container must be given the device";

/// A GPU, or a partition of one, as `topology/nodes/N` describes it.
struct Node {
    number: u32,
    /// The driver's name for it in `kfd/proc`.
    gpu_id: Option<u64>,
    properties: HashMap<String, u64>,
}

/// What the driver shows of a node.
struct Topology<'a> {
    root: &'a Path,
    /// The GPUs that no control group hides, in the driver's order.
    gpus: Vec<Node>,
    has_hidden_gpus: bool,
    dies: Dies,
}

/// `root` holds `sys` and `dev`. With `expects_all`, any GPU that cannot be opened is a problem.
pub fn discover(root: &Path, hostname: &str, visibility: &Visibility, expects_all: bool) -> Found {
    let topology = Topology::read(root);
    // ROCr numbers only the GPUs that it can open, which in a container or a job is not all of them.
    let (usable, mut problems) = openable(root, &topology.gpus, expects_all);
    let uuids: Vec<String> = usable.iter().map(|node| node.uuid()).collect();
    let describe = |index: usize| topology.describe(usable[index], index, hostname);
    let devices: Vec<_> = visibility.amd(&uuids).into_iter().map(describe).collect();
    if devices.is_empty() && !usable.is_empty() {
        problems.push(format!("{} every AMD GPU", visibility.what_hides()));
    }
    Found { devices, problems }
}

impl<'a> Topology<'a> {
    fn read(root: &'a Path) -> Self {
        let nodes: Vec<_> =
            entries(root.join(KFD).join("topology/nodes")).map(Node::read).collect();
        let has_hidden_gpus = nodes.iter().any(Option::is_none);
        // A processor has no SIMDs.
        let mut gpus: Vec<Node> =
            nodes.into_iter().flatten().filter(|node| node.get("simd_count") > 0).collect();
        gpus.sort_by_key(|node| node.number);
        let mi250s = gpus.iter().filter(|node| MI250_IDS.contains(&node.get("device_id")));
        let dies = Dies::find(root, mi250s.map(Node::slot));
        Topology { root, gpus, has_hidden_gpus, dies }
    }

    /// `index` is the number that ROCr gives `node`.
    fn describe(&self, node: &Node, index: usize, hostname: &str) -> Device {
        let folder = node.folder(self.root);
        let partitions = self.gpus.iter().filter(|other| other.slot() == node.slot()).count();
        let partition = partition_mode(&folder, node, partitions);
        let is_split = !partition.is_empty() || partitions > 1;
        let mut id = match node.get("unique_id") {
            0 => format!("{hostname}-{}", node.slot()),
            unique => format!("amd-{unique:016x}"),
        };
        if is_split {
            id += &format!("-p{}", node.partition_index());
        }
        // Partitions can share one UUID, and some GPUs have none.
        let uuid_suffices = !is_split && node.get("unique_id") != 0;
        let slots = self.dies.package_of(&node.slot());
        let shares_package = is_split || slots.len() > 1;
        let package =
            if shares_package { format!("{hostname}-{}", slots[0]) } else { String::new() };
        Device {
            probe: Arc::new(Sensors::new(self.sensor_sources(node, &slots, &partition))),
            pin: Pin::Hip(if uuid_suffices { node.uuid() } else { index.to_string() }),
            files: DeviceFiles::amd(self.root, &node.render_node()),
            info: primfleet_proto::Device {
                builds_only: false,
                id,
                arch: node.arch(),
                model: node.model(&folder),
                partition,
                package,
                driver: driver(self.root),
            },
        }
    }

    /// `slots` are those of the node's package.
    fn sensor_sources(&self, node: &Node, slots: &[String], partition: &str) -> Sources {
        let package: Vec<&Node> =
            self.gpus.iter().filter(|other| slots.contains(&other.slot())).collect();
        let whole = slots.len() * partitions_in(partition, node.get("device_id"));
        let other_die = match slots {
            [_, _] => slots.iter().find(|slot| **slot != node.slot()),
            _ => None,
        };
        Sources {
            device: node.folder(self.root),
            other_die: other_die.map(|slot| pci_folder(self.root, slot)),
            processes: self.root.join(KFD).join("proc"),
            gpu_ids: package.iter().filter_map(|node| node.gpu_id).collect(),
            is_partly_hidden: self.has_hidden_gpus && package.len() < whole,
            has_core_clock: node.partition_index() == 0,
            is_rdna_3_or_4: matches!(node.get("gfx_target_version") / 10000, 11 | 12),
        }
    }
}

/// The GPUs that this process can open, and what is wrong with the others.
fn openable<'a>(root: &Path, all: &'a [Node], expects_all: bool) -> (Vec<&'a Node>, Vec<String>) {
    let (mut usable, mut errors, mut problems) = (Vec::new(), Vec::new(), Vec::new());
    for node in all {
        match node.open(root) {
            Ok(_) => usable.push(node),
            Err(error) => errors.push(format!("/dev/dri/{}: {error}", node.render_node())),
        }
    }
    if !errors.is_empty() && (expects_all || usable.is_empty()) {
        let share = format!("{} of {}", errors.len(), all.len());
        problems.push(format!("{share} AMD GPUs cannot be opened ({}): {ACCESS_HINT}", errors[0]));
    }
    if usable.is_empty() {
        return (usable, problems);
    }
    // Opening the compute device would make the agent one of the driver's processes.
    match access(&root.join("dev/kfd"), AccessFlags::R_OK | AccessFlags::W_OK) {
        Ok(()) => {}
        Err(Errno::ENOENT) => problems.push("/dev/kfd is missing, and HIP needs it".into()),
        Err(error) => {
            problems.push(format!("/dev/kfd cannot be opened ({}): {ACCESS_HINT}", error.desc()));
            usable.clear();
        }
    }
    (usable, problems)
}

impl Node {
    /// `None` for a GPU that a control group hides.
    fn read(folder: PathBuf) -> Option<Self> {
        let properties = fs::read_to_string(folder.join("properties")).ok()?;
        let properties = properties.lines().filter_map(|line| {
            let (name, value) = line.split_once(' ')?;
            Some((name.to_owned(), value.trim().parse().ok()?))
        });
        Some(Node {
            number: folder.file_name()?.to_str()?.parse().ok()?,
            gpu_id: number(folder.join("gpu_id")),
            properties: properties.collect(),
        })
    }

    fn get(&self, property: &str) -> u64 {
        self.properties.get(property).copied().unwrap_or_default()
    }

    fn render_node(&self) -> String {
        format!("renderD{}", self.get("drm_render_minor"))
    }

    fn open(&self, root: &Path) -> io::Result<fs::File> {
        let path = root.join("dev/dri").join(self.render_node());
        fs::File::options().read(true).write(true).open(path)
    }

    fn uuid(&self) -> String {
        format!("GPU-{:016x}", self.get("unique_id"))
    }

    /// The version is decimal, and the name's last two digits are hexadecimal: 90010 is gfx90a.
    fn arch(&self) -> String {
        let version = self.get("gfx_target_version");
        format!("gfx{}{:x}{:x}", version / 10000, version / 100 % 100, version % 100)
    }

    /// The PCI address without its function, which partitions of one package share.
    fn slot(&self) -> String {
        let location = self.get("location_id");
        let (bus, device) = ((location >> 8) & 0xff, (location >> 3) & 0x1f);
        format!("{:04x}:{bus:02x}:{device:02x}", self.get("domain"))
    }

    /// Drivers put it in the PCI function's bits, or in the top four.
    fn partition_index(&self) -> u64 {
        (self.get("location_id") & 7) | (self.get("location_id") >> 28)
    }

    /// The PCI device's folder. Only a package's first partition reaches it by its render node.
    fn folder(&self, root: &Path) -> PathBuf {
        let own = root.join("sys/class/drm").join(self.render_node()).join("device");
        if own.join("hwmon").exists() {
            return own;
        }
        pci_folder(root, &self.slot())
    }

    /// The model keys history, so the PCI id goes before `product_name`, which varies by board.
    fn model(&self, folder: &Path) -> String {
        let instinct = match self.get("device_id") {
            0x738c => "MI100",
            0x7408 => "MI250X",
            0x740c => "MI250X/MI250",
            0x740f => "MI210",
            0x74a0 => "MI300A",
            0x74a1 => "MI300X",
            0x74a5 => "MI325X",
            id => {
                let units = self.get("simd_count") / self.get("simd_per_cu").max(1);
                let name = text(folder.join("product_name"));
                return name.unwrap_or_else(|| format!("AMD {id:04x} ({units} CUs)"));
            }
        };
        format!("AMD Instinct {instinct}")
    }
}

fn pci_folder(root: &Path, slot: &str) -> PathBuf {
    root.join(format!("sys/bus/pci/devices/{slot}.0"))
}

/// Such as `CPX` or `CPX/NPS4`; empty for a whole GPU with its memory in one piece.
fn partition_mode(folder: &Path, node: &Node, partitions: usize) -> String {
    let compute = text(folder.join("current_compute_partition")).unwrap_or_else(|| {
        match (partitions, node.get("num_xcc")) {
            (1, _) => "SPX",
            (_, 1) => "CPX",
            (2, _) => "DPX",
            (3, _) => "TPX",
            _ => "QPX",
        }
        .into()
    });
    match text(folder.join("current_memory_partition")).filter(|mode| mode != "NPS1") {
        Some(memory) => format!("{compute}/{memory}"),
        None if compute == "SPX" => String::new(),
        None => compute,
    }
}

/// The driver that ships with the kernel has no version of its own.
fn driver(root: &Path) -> String {
    match text(root.join("sys/module/amdgpu/version")) {
        Some(version) => format!("amdgpu {version}"),
        None => {
            let release = text(root.join("proc/sys/kernel/osrelease")).unwrap_or_default();
            format!("amdgpu of Linux {release}")
        }
    }
}
