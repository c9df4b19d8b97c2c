//! The files in `/dev` through which a process reaches one device, and no other.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::bail;
use tokio_util::sync::CancellationToken;

use crate::process;

const NVIDIA_UVM: &str = "nvidia-uvm";
const MODPROBE_LIMIT: Duration = Duration::from_secs(60);

/// Names are relative to `/dev`. A software device has none.
#[derive(Clone, Debug, Default)]
pub struct DeviceFiles {
    /// The node's `/dev`.
    folder: PathBuf,
    needed: Vec<String>,
    optional: Vec<String>,
}

impl DeviceFiles {
    /// `root` holds `dev`.
    pub fn amd(root: &Path, render_node: &str) -> Self {
        let folder = root.join("dev");
        DeviceFiles {
            folder: std::path::absolute(&folder).unwrap_or(folder),
            needed: vec!["kfd".into(), format!("dri/{render_node}")],
            optional: Vec::new(),
        }
    }

    /// A GPU's minor number need not be its index. Where NVML gives none, there is no such file.
    pub fn nvidia(minor: Option<u32>) -> Self {
        let own = minor.map_or("nvidiaN".into(), |minor| format!("nvidia{minor}"));
        DeviceFiles {
            folder: "/dev".into(),
            needed: vec![own, "nvidiactl".into(), NVIDIA_UVM.into()],
            optional: ["nvidia-uvm-tools", "nvidia-modeset", "nvidia-caps"]
                .map(String::from)
                .into(),
        }
    }

    /// Fails if a needed file is missing.
    pub fn prepare(&self) -> anyhow::Result<()> {
        for name in &self.needed {
            let path = self.folder.join(name);
            if name == NVIDIA_UVM && !path.exists() {
                // After a reboot, CUDA makes it with this setuid program, which a sandbox cannot do.
                let modprobe = process::shell("nvidia-modprobe -u -c 0");
                process::run(modprobe, None, MODPROBE_LIMIT, &CancellationToken::new())?;
                if !path.exists() {
                    bail!("{} is missing: run `nvidia-modprobe -u -c 0` as root", path.display());
                }
            } else if !path.exists() {
                bail!("{} is missing, and a GPU needs it", path.display());
            }
        }
        Ok(())
    }

    /// Each file's path on the node, and the path at which programs look for it.
    pub fn existing(&self) -> impl Iterator<Item = (PathBuf, PathBuf)> {
        let names = self.needed.iter().chain(&self.optional);
        let paths = names.map(|name| (self.folder.join(name), Path::new("/dev").join(name)));
        paths.filter(|(on_node, _)| on_node.exists())
    }
}
