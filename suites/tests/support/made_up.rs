//! Made-up AMD code objects and offload bundles, for tests that have no GPU compiler. Their
//! instructions are arbitrary bytes.

use serde_json::json;

#[derive(Clone, Debug)]
pub struct MadeUp {
    pub symbol: String,
    pub registers: u32,
    pub spills: u32,
    pub code: Vec<u8>,
}

pub fn kernel(symbol: &str, registers: u32) -> MadeUp {
    MadeUp { symbol: symbol.into(), registers, spills: 0, code: symbol.as_bytes().repeat(4) }
}

/// Little-endian fields: each a value, and its size in bytes.
pub fn fields(fields: &[(usize, usize)]) -> Vec<u8> {
    fields
        .iter()
        .flat_map(|&(value, size)| (value as u128).to_le_bytes().into_iter().take(size))
        .collect()
}

pub fn code_object(arch: &str, kernels: &[MadeUp]) -> Vec<u8> {
    const TEXT_ADDRESS: usize = 0x1000;
    let (mut text, mut symbols, mut names) = (Vec::new(), vec![0; 24], b"\0".to_vec());
    for kernel in kernels {
        // A global function, and a global object for its descriptor.
        for (suffix, kind, bytes) in [("", 0x12, &kernel.code[..]), (".kd", 0x11, &[0; 64])] {
            let (name, address) = (names.len(), TEXT_ADDRESS + text.len());
            symbols.extend(fields(&[(name, 4), (kind, 2), (2, 2), (address, 8), (bytes.len(), 8)]));
            names.extend(format!("{}{suffix}\0", kernel.symbol).bytes());
            text.extend(bytes);
        }
    }
    // Each section's type, address, link and entry size. They have no names.
    let sections = [
        (7, 0, 0, 0, note(arch, kernels)),
        (1, TEXT_ADDRESS, 0, 0, text),
        (2, 0, 4, 24, symbols),
        (3, 0, 0, 0, names),
    ];
    let (mut body, mut table) = (Vec::<u8>::new(), vec![0; 64]);
    for (kind, address, link, entry, bytes) in &sections {
        table.extend(fields(&[(0, 4), (*kind, 4), (0, 8), (*address, 8), (64 + body.len(), 8)]));
        table.extend(fields(&[(bytes.len(), 8), (*link, 4), (1, 4), (4, 8), (*entry, 8)]));
        body.extend(bytes);
        body.resize(body.len().next_multiple_of(8), 0);
    }
    let mut header = b"\x7fELF\x02\x01\x01\x40\x02\0\0\0\0\0\0\0".to_vec();
    header.extend(fields(&[(3, 2), (224, 2), (1, 4), (0, 16), (64 + body.len(), 8), (0, 4)]));
    header.extend(fields(&[(64, 2), (56, 2), (0, 2), (64, 2), (5, 2), (4, 2)]));
    [header, body, table].concat()
}

fn note(arch: &str, kernels: &[MadeUp]) -> Vec<u8> {
    let listed = kernels.iter().map(|kernel| {
        json!({
            ".name": kernel.symbol, ".symbol": format!("{}.kd", kernel.symbol),
            ".vgpr_count": kernel.registers, ".sgpr_count": 20, ".vgpr_spill_count": kernel.spills,
            ".private_segment_fixed_size": 4 * kernel.spills, ".group_segment_fixed_size": 1024,
            ".max_flat_workgroup_size": 256, ".wavefront_size": 64,
        })
    });
    let target = format!("amdgcn-amd-amdhsa--{arch}");
    let metadata = json!({"amdhsa.kernels": Vec::from_iter(listed), "amdhsa.target": target});
    let mut packed = rmp_serde::to_vec(&metadata).unwrap();
    let header = fields(&[(7, 4), (packed.len(), 4), (32, 4)]);
    packed.resize(packed.len().next_multiple_of(4), 0);
    [&header[..], b"AMDGPU\0\0", &packed].concat()
}

/// With an empty entry for the host, as clang writes it.
pub fn bundle(arch: &str, kernels: &[MadeUp]) -> Vec<u8> {
    let object = code_object(arch, kernels);
    let entries = [
        ("host-x86_64-unknown-linux".into(), 0),
        (format!("hipv4-amdgcn-amd-amdhsa--{arch}"), object.len()),
    ];
    let mut bytes = [&b"__CLANG_OFFLOAD_BUNDLE__"[..], &fields(&[(entries.len(), 8)])].concat();
    for (name, size) in entries {
        bytes.extend(fields(&[(256, 8), (size, 8), (name.len(), 8)]));
        bytes.extend(name.bytes());
    }
    bytes.resize(256, 0);
    [bytes, object].concat()
}
