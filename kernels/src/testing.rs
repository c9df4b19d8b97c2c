//! Support for tests, on Mesa's software Vulkan.

use std::{env, process::Command, sync::LazyLock};

use anyhow::Result;

use crate::{
    device::{Device, SOFTWARE},
    family::{Case, Client, Input, Reused, Setup},
    runner::{Tuning, verify::check_once},
};

/// The plane widths that [`at_plane_widths`] tries, separated by commas.
pub const WIDTHS_VARIABLE: &str = "PRIMFLEET_TEST_PLANE_WIDTHS";
/// Mesa's vector width in bits, which is 32 times its plane width. It is read once per process.
const MESA_WIDTH_VARIABLE: &str = "LP_NATIVE_VECTOR_WIDTH";
/// Set in a process that runs one test at one width.
const CHILD_VARIABLE: &str = "PRIMFLEET_TEST_CHILD_WIDTH";

/// The software device, at the plane width that this CPU gives it: usually 8.
pub fn client() -> Client {
    static CLIENT: LazyLock<Client> = LazyLock::new(|| {
        Device::software().and_then(|device| device.open()).unwrap_or_else(|e| panic!("{e:#}"))
    });
    CLIENT.clone()
}

/// Runs `test` at plane widths 4 and 8. For a width other than this process's, the calling test is
/// run again in a process of its own, so call this from the test's own thread.
pub fn at_plane_widths(test: impl Fn(&Client)) {
    let client = client();
    let own = client.properties().hardware.plane_size_max.to_string();
    if let Ok(wanted) = env::var(CHILD_VARIABLE) {
        assert_eq!(own, wanted, "this Vulkan driver cannot give the plane width");
        return test(&client);
    }
    for width in env::var(WIDTHS_VARIABLE).as_deref().unwrap_or("4,8").split(',') {
        if width == own { test(&client) } else { run_again_at(width) }
    }
}

fn run_again_at(width: &str) {
    let thread = std::thread::current();
    let name = thread.name().expect("a test's thread bears its name");
    let bits = 32 * width.parse::<u32>().expect("a plane width is a number");
    let output = Command::new(env::current_exe().expect("the test binary has a path"))
        .args(["--exact", name, "--include-ignored"])
        .env(MESA_WIDTH_VARIABLE, bits.to_string())
        .env(CHILD_VARIABLE, width)
        .output()
        .expect("the test binary runs");
    let (out, err) =
        (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && out.contains(" 1 passed"), "at width {width}:\n{out}{err}");
}

/// Checks `case` against its reference on both inputs, as the runner does, but times nothing.
pub fn verify(client: &Client, case: &Case, size: u64) -> Result<()> {
    let (config, reused) = (Tuning::built_in().config(SOFTWARE, case), Reused::new(0));
    [Input::Random, Input::Timed].into_iter().try_for_each(|input| {
        let setup = Setup { client, size, seed: 42, input, config: &config, reused: &reused };
        check_once(client, &*case.prepare(&setup)?)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs conda-forge's mesa-lavapipe, its ICD file named by PRIMFLEET_WIDE_LAVAPIPE"]
    fn every_test_passes_at_plane_width_16() {
        let driver = env::var("PRIMFLEET_WIDE_LAVAPIPE").expect("PRIMFLEET_WIDE_LAVAPIPE is set");
        let status = Command::new(env::current_exe().unwrap())
            .envs([("VK_DRIVER_FILES", &driver), ("VK_ICD_FILENAMES", &driver)])
            .envs([(MESA_WIDTH_VARIABLE, "512"), (CHILD_VARIABLE, "16")])
            .status();
        assert!(status.unwrap().success());
    }
}
