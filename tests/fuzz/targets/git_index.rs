//! The reader of git's index never panics, and finds exactly the paths of a well-formed index.

#![no_main]

use kiwi_runtime::fuzzing::GitIndex;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&selector, data)) = input.split_first() else { return };
    let (version, hash_bytes) = (2 + selector % 3, if selector & 4 == 0 { 20 } else { 32 });
    let parse = |main: &[u8], shared: &[u8]| {
        GitIndex::parse((main, main.len() as u64), hash_bytes, false, |_| Ok((shared, shared.len() as u64)))
    };
    let (checksum, shared) = (vec![0; hash_bytes], encode_entries(&[b"a/b", b"a/c", b"d"], version, hash_bytes));
    let empty = encode_entries(&[], version, hash_bytes);
    let link_size = ((hash_bytes + data.len()) as u32).to_be_bytes();
    // The data takes the place of the whole file, of the entries, of the extensions, and of a split index's bitmaps.
    let link_header = [&empty[..], b"link", &link_size, &vec![1; hash_bytes]].concat();
    for header in [&[][..], &shared[..12], &shared, &link_header] {
        if let Ok(index) = parse(&[header, data, &checksum].concat(), &shared) {
            index.contains(b"a/");
        }
    }

    let mut paths: Vec<_> = data.split(|&byte| byte == 0).filter(|path| !path.is_empty()).collect();
    let absent_path = paths.pop().unwrap_or(b"absent");
    paths.sort_unstable();
    let encoded = [encode_entries(&paths, version, hash_bytes), checksum].concat();
    let index = parse(&encoded, &[]).expect("the index is well-formed");
    assert!(paths.iter().all(|path| index.contains(path)));
    let is_directory = absent_path.ends_with(b"/");
    let is_tracked = paths.iter().any(|path| *path == absent_path || is_directory && path.starts_with(absent_path));
    assert_eq!(index.contains(absent_path), is_tracked);
});

/// Returns the header and the entries. From version 3 on, every entry has extended flags.
fn encode_entries(paths: &[&[u8]], version: u8, hash_bytes: usize) -> Vec<u8> {
    let mut bytes = [&b"DIRC\0\0\0"[..], &[version], &(paths.len() as u32).to_be_bytes()].concat();
    let mut previous_path: &[u8] = &[];
    for path in paths {
        let entry_start = bytes.len();
        bytes.resize(entry_start + 40 + hash_bytes, 0);
        bytes.extend(if version == 2 { &[0, 0][..] } else { &[0x40, 0, 0, 0] });
        if version == 4 {
            let shared_length = path.iter().zip(previous_path).take_while(|(new, old)| new == old).count();
            bytes.extend(encode_varint(previous_path.len() - shared_length));
            bytes.extend([&path[shared_length..], b"\0"].concat());
        } else {
            bytes.extend(*path);
            bytes.resize(entry_start + (bytes.len() - entry_start + 1).next_multiple_of(8), 0);
        }
        previous_path = path;
    }
    bytes
}

fn encode_varint(mut value: usize) -> Vec<u8> {
    let mut bytes = vec![value as u8 & 0x7f];
    while value >= 0x80 {
        value = (value >> 7) - 1;
        bytes.insert(0, value as u8 | 0x80);
    }
    bytes
}
