//! Whatever happens to the disk cache's files, a read gives what was written or nothing.

use std::fs;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use torch_webgpu::runtime::DiskCache;

fn fresh(name: &str) -> (PathBuf, DiskCache) {
    let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    drop(fs::remove_dir_all(&root));
    let cache = DiskCache::new(Some(&root), "owner");
    (root, cache)
}

fn files(root: &Path) -> Vec<PathBuf> {
    fs::read_dir(root.join("entries")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

proptest! {
    #![proptest_config(crate::cases(64))]

    /// A file that is cut short is what a kill or a power cut in the middle of a write can leave.
    #[test]
    fn a_damaged_file_is_a_miss(contents: Vec<u8>, place: usize, bit in 0..8u8, is_cut: bool) {
        let (root, cache) = fresh("damaged");
        cache.write("name", &contents);
        prop_assert_eq!(cache.read("name"), Some(contents.clone()));
        let path = files(&root).remove(0);
        let mut bytes = fs::read(&path).unwrap();
        let place = place % bytes.len();
        if is_cut { bytes.truncate(place) } else { bytes[place] ^= 1 << bit }
        fs::write(path, bytes).unwrap();
        prop_assert_eq!(cache.read("name"), None);
        cache.write("name", &contents);
        prop_assert_eq!(cache.read("name"), Some(contents));
    }
}

#[test]
fn a_reader_never_sees_half_of_a_write() {
    let (root, cache) = fresh("shared");
    cache.write("name", &[0; 1 << 16]);
    std::thread::scope(|scope| {
        for byte in 1..4 {
            let own = DiskCache::new(Some(&root), "owner");
            scope.spawn(move || {
                for _ in 0..50 {
                    own.write("name", &[byte; 1 << 16]);
                    let found = own.read("name").expect("some whole file is always there");
                    assert!(found.len() == 1 << 16 && found.iter().all(|each| *each == found[0]));
                }
            });
        }
    });
}

#[test]
fn it_stays_near_its_cap_and_drops_the_drafts_of_killed_writers() {
    let (root, cache) = fresh("capped");
    let (cache, draft) = (cache.capped(64_000), root.join("entries/draft-1-0"));
    fs::write(&draft, [0; 40_000]).unwrap();
    for number in 0..300 {
        cache.write(&format!("name{number}"), &[7; 1000]);
        let total: u64 = files(&root).iter().map(|path| fs::metadata(path).unwrap().len()).sum();
        assert!(total <= 70_000, "{total} bytes");
    }
    assert!(cache.read("name299").is_some() && !draft.exists());
}

#[test]
fn a_folder_that_cannot_be_written_is_only_a_miss() {
    let (root, _) = fresh("unwritable");
    fs::write(root.join("file"), "").unwrap();
    let cache = DiskCache::new(Some(&root.join("file")), "owner");
    cache.write("name", b"contents");
    assert_eq!(cache.read("name"), None);
}

#[cfg(unix)]
#[test]
fn a_folder_that_others_can_reach_is_not_trusted() {
    use std::os::unix::fs::PermissionsExt;
    let (root, cache) = fresh("private");
    cache.write("name", b"contents");
    let folder = root.join("entries");
    assert_eq!(fs::metadata(&folder).unwrap().permissions().mode() & 0o777, 0o700);
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
    assert_eq!(DiskCache::new(Some(&root), "owner").read("name"), None);
}
