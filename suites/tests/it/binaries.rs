//! Kernels in made-up binaries: their containers, their limits and their pairing.

use std::{fs, io::Write};

use primfleet_model::{KernelRow, KernelState::*};
use primfleet_suites::binaries::{Diffs, compare_files, compare_folders, file_digest, kernels};
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

use crate::made_up::{MadeUp, bundle, code_object, fields, kernel};

fn two_kernels() -> Vec<MadeUp> {
    vec![kernel("scan", 41), kernel("fill", 8)]
}

/// LLVM's three headers. `method` is 0 for zlib and 1 for zstd.
fn compressed(version: usize, method: usize, stated: usize, bundle: &[u8]) -> Vec<u8> {
    let packed = match method {
        0 => {
            let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), Default::default());
            encoder.write_all(bundle).unwrap();
            encoder.finish().unwrap()
        }
        _ => zstd::encode_all(bundle, 1).unwrap(),
    };
    let sizes = match version {
        1 => fields(&[(stated, 4)]),
        2 => fields(&[(24 + packed.len(), 4), (stated, 4)]),
        _ => fields(&[(32 + packed.len(), 8), (stated, 8)]),
    };
    [b"CCOB".to_vec(), fields(&[(version, 2), (method, 2)]), sizes, vec![0; 8], packed].concat()
}

/// NVIDIA's container around one entry, which these flags say is plain, LZ4 or zstd.
fn fat_binary(flags: usize, stated: usize, entry: &[u8]) -> Vec<u8> {
    let packed = match flags {
        0x2000 => lz4_flex::compress(entry),
        0x8000 => zstd::encode_all(entry, 1).unwrap(),
        _ => entry.to_vec(),
    };
    let size = packed.len();
    let header = fields(&[(0xBA55_ED50, 4), (1, 2), (16, 2), (64 + size, 8)]);
    let entry = fields(&[
        (2, 4),
        (64, 4),
        (size, 8),
        (size, 4),
        (0, 8),
        (90, 4),
        (0, 8),
        (flags, 8),
        (0, 8),
        (stated, 8),
    ]);
    [header, entry, packed].concat()
}

fn every_container() -> Vec<Vec<u8>> {
    let (object, plain) = (code_object("gfx942", &two_kernels()), bundle("gfx942", &two_kernels()));
    let mut all =
        Vec::from_iter([0, 0x2000, 0x8000].map(|flags| fat_binary(flags, object.len(), &object)));
    for version in 1..=3 {
        all.extend([0, 1].map(|method| compressed(version, method, plain.len(), &plain)));
    }
    all.extend([plain, object]);
    all
}

fn compare(base: &[MadeUp], head: &[MadeUp]) -> Vec<KernelRow> {
    let folder = tempfile::tempdir().unwrap();
    let [base, head] = [("base", base), ("head", head)].map(|(name, kernels)| {
        let path = folder.path().join(name);
        // Three kernels to a translation unit.
        fs::write(&path, Vec::from_iter(kernels.chunks(3).flat_map(|unit| bundle("gfx942", unit))))
            .unwrap();
        path
    });
    compare_files(&base, &head, Diffs::Without).unwrap()
}

#[test]
fn every_container_gives_its_kernels_alone_or_after_another() {
    let figures = |bytes: &[u8]| {
        Vec::from_iter(kernels(bytes).unwrap().iter().map(|it| it.resources.registers))
    };
    for container in every_container() {
        assert_eq!(figures(&container), [41, 8]);
        if !container.starts_with(b"\x7fELF") {
            assert_eq!(figures(&[&container[..], &[0; 13], &container].concat()), [41, 8, 41, 8]);
        }
    }
    assert!(figures(b"#!/bin/sh\n").is_empty());
}

#[test]
fn what_would_unpack_past_a_limit_is_refused() {
    let zeros = vec![0; 1 << 20];
    for (bytes, cause) in [
        (compressed(3, 1, 1 << 40, &zeros), "unpacks to more than 1 GiB"),
        (compressed(2, 1, 100, &zeros), "does not unpack to the size that it states"),
        (fat_binary(0x2000, 1 << 40, &zeros), "unpacks to more than 1 GiB"),
        (fat_binary(0x2000, 100, &zeros), "cannot unpack it"),
        (compressed(4, 1, 100, &zeros), "unknown version 4"),
        (fat_binary(0, 0, b".version 8.0"), "only intermediate code"),
    ] {
        let error = format!("{:#}", kernels(&bytes).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_tuned_kernel_is_paired_with_its_predecessor() {
    // `void scan<TYPE, 256u, ITEMS>()`
    let scan = |item: char, items: u32, registers| {
        kernel(&format!("_Z4scanI{item}Lj256ELj{items}EEvv"), registers)
    };
    let base = [scan('i', 8, 41), scan('f', 8, 30), scan('d', 8, 50), kernel("gone", 4)];
    let head = [scan('d', 8, 50), scan('f', 4, 24), scan('i', 16, 76), kernel("fresh", 4)];
    let rows = compare(&base, &head);
    let told = Vec::from_iter(rows.iter().map(|row| (&*row.short_name, row.state)));
    let expected = [
        ("scan<int>", Changed),
        ("scan<float>", Changed),
        ("fresh", Added),
        ("gone", Removed),
        ("scan<double>", Same),
    ];
    assert_eq!(told, expected);
    assert_eq!(
        rows[0].base_kernel.as_deref(),
        Some("void scan<int, (unsigned int)256, (unsigned int)8>()")
    );
    assert!(rows[0].change_text().starts_with("VGPRs 41 to 76, occupancy 100% to 75%"));
    assert!(rows[0].change_text().ends_with("in its name 8 to 16"), "{}", rows[0].change_text());
}

#[test]
fn kernels_of_one_name_are_paired_within_their_namespaces_and_with_their_copies() {
    let pass = |scope: &str, bits: u32, registers| {
        kernel(&format!("_ZN5{scope}4passILi{bits}EEEvv"), registers)
    };
    let base = [pass("radix", 15, 10), pass("merge", 16, 90), kernel("init", 4), kernel("init", 4)];
    let head = [
        pass("merge", 15, 91),
        pass("radix", 8, 11),
        kernel("init", 4),
        MadeUp { code: vec![1; 8], ..kernel("init", 6) },
    ];
    for (base, head, sign) in [(&base, &head, 1), (&head, &base, -1)] {
        let rows = compare(base, head);
        let growth = |row: &KernelRow| {
            i64::from(row.head.unwrap().registers) - i64::from(row.base.unwrap().registers)
        };
        let mut told =
            Vec::from_iter(rows.iter().map(|row| (&*row.short_name, sign * growth(row))));
        told.sort_unstable();
        assert_eq!(told, [("init", 0), ("init", 2), ("merge::pass", 1), ("radix::pass", 1)]);
    }
}

#[test]
fn a_renamed_file_s_kernels_are_not_new() {
    let folder = tempfile::tempdir().unwrap();
    let sides = ["old", "new"].map(|name| {
        fs::create_dir(folder.path().join(name)).unwrap();
        fs::write(folder.path().join(name).join(name), bundle("gfx942", &two_kernels())).unwrap();
        folder.path().join(name)
    });
    let compared = compare_folders([&sides[0], &sides[1]], &[], None, Diffs::Without).unwrap();
    assert_eq!(
        Vec::from_iter(compared.rows.iter().map(|row| (&*row.binary, row.state))),
        [("new", Same); 2]
    );
}

#[test]
fn a_damaged_file_costs_only_its_own_kernels() {
    let folder = tempfile::tempdir().unwrap();
    let sides = ["base", "head"].map(|name| folder.path().join(name));
    for (side, version, kept) in [(&sides[0], 1, usize::MAX), (&sides[1], 2, 300)] {
        let whole = bundle("gfx942", &two_kernels());
        fs::create_dir(side).unwrap();
        fs::write(side.join(format!("libgood.so.{version}")), &whole).unwrap();
        fs::write(side.join("cut"), &whole[..kept.min(whole.len())]).unwrap();
    }
    let compared = compare_folders([&sides[0], &sides[1]], &["cut"], None, Diffs::Without).unwrap();
    let rows = Vec::from_iter(compared.rows.iter().map(|row| (&*row.binary, row.state)));
    assert_eq!(rows, [("libgood.so.2", Same); 2]);
    assert_eq!(compared.sets, [None]);
    assert!(compared.notes[0].contains("`cut` cannot be read at head"), "{:?}", compared.notes);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(12), cases: 512, ..Default::default() })]

    #[test]
    fn damage_gives_an_error_or_no_more_kernels_than_there_were(
        container: Index,
        edits in prop::collection::vec((any::<Index>(), prop_oneof![Just(0), Just(0xFF), any::<u8>()], 1..9usize), 0..6),
        cut in prop::option::weighted(0.2, any::<Index>()),
    ) {
        static ALL: std::sync::LazyLock<Vec<Vec<u8>>> = std::sync::LazyLock::new(every_container);
        let mut bytes = container.get(&ALL).clone();
        for (at, value, count) in edits {
            let at = at.index(bytes.len());
            bytes[at..].iter_mut().take(count).for_each(|byte| *byte = value);
        }
        bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(bytes.len())));
        prop_assert!(kernels(&bytes).map_or(true, |found| found.len() <= 2));
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, &bytes).unwrap();
        prop_assert!(file_digest(file.path()).is_ok());
    }

    #[test]
    fn an_edit_changes_one_kernel_wherever_the_others_lie(
        order in Just(Vec::from_iter(0..6usize)).prop_shuffle(),
        edited in 0..6usize,
        byte: Index,
    ) {
        let base = Vec::from_iter((0..6).map(|number| kernel(&format!("kernel_{number}"), 10)));
        let mut head = base.clone();
        *byte.get_mut(&mut head[edited].code) ^= 1;
        let head = Vec::from_iter(order.iter().map(|&at| head[at].clone()));
        let differing = Vec::from_iter(compare(&base, &head).into_iter().filter(KernelRow::differs));
        let told = Vec::from_iter(differing.iter().map(|row| (&row.kernel, row.state)));
        prop_assert_eq!(told, [(&base[edited].symbol, Changed)]);
    }
}
