//! How the time of `search_n` depends on where the first match is, on the first device found.
//!
//! Usage: `early_match [MIB]`. Times are the host's, over many queued searches.

use std::time::Instant;

use anyhow::Result;
use primfleet_kernels::{
    SearchN,
    device::Device,
    family::{read, upload},
    operator::Equal,
    search_n,
};

const SEARCHES: u32 = 50;

fn main() -> Result<()> {
    let mib: usize = std::env::args().nth(1).map_or(Ok(1024), |text| text.parse())?;
    let device = Device::find(None, 0)?;
    let client = &device.open()?;
    let len = (mib << 20) / size_of::<i32>();
    let (value, position) = (upload(client, &[1i32]), client.empty(16));
    println!("{}, {mib} MiB of i32", device.name);
    for percent in [0, 10, 100] {
        let mut items = vec![0i32; len];
        items[len * percent / 100..].fill(1);
        let input = upload(client, &items);
        for count in [10, len / 1000] {
            let search = SearchN { input: &input, len, count, value: &value, position: &position };
            let run = |times| {
                for _ in 0..times {
                    search_n::<i32, Equal, _>(client, search, None)?;
                }
                anyhow::Ok(read::<u32>(client, &position, 1)?[0])
            };
            run(1)?;
            let start = Instant::now();
            let found = run(SEARCHES)?;
            let each = start.elapsed() / SEARCHES;
            println!("{count:>8} matches {percent:>3}% of the way in, at {found:>10}: {each:.0?}");
        }
    }
    Ok(())
}
