//! A directory as a live source.

use std::fs::{create_dir_all, rename, write};
use std::os::unix::fs::symlink;
use std::path::Path;

use crate::harness::*;

/// Its keys are the last segments of the paths.
fn scene_over(folder: &Path) -> Scene {
    create_dir_all(folder).unwrap();
    write(folder.join(stored(0)), "").unwrap();
    Scene::from_source(
        &format!("{{ directory: {}, extract: '([^/]+)$' }}", folder.display()),
        "capacity: 1000000",
    )
}

#[test]
fn a_file_is_found_as_soon_as_it_exists_in_new_and_renamed_folders() {
    let (root, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (mut scene, mut spared) = (scene_over(root.path()), 0);
    for number in 1..=2000 {
        let (key, name) = (stored(number), number.to_string());
        let (folder, draft) = (root.path().join(&name), outside.path().join(&name));
        let make_in = |folder: &Path| {
            create_dir_all(folder.join("a/b")).unwrap();
            write(folder.join("a/b").join(&key), "").unwrap();
        };
        match number % 4 {
            0 => write(root.path().join(&key), "").unwrap(),
            1 => make_in(&folder),
            2 => {
                rename(root.path().join((number - 1).to_string()), &folder).unwrap();
                make_in(&folder);
            }
            _ => {
                make_in(&draft);
                rename(draft, folder).unwrap();
            }
        }
        scene.assert_finds(&key);
        spared += usize::from(scene.spares_a_miss());
    }
    assert!(spared >= 1900, "{spared}: {}", scene.gate.status());
}

#[test]
fn files_whose_events_the_kernel_dropped_are_found() {
    let root = tempfile::tempdir().unwrap();
    let mut scene = scene_over(root.path());
    let queue = std::fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    let last = queue.trim().parse::<usize>().unwrap() + 100;
    scene.gate.signal("STOP");
    for number in 0..last {
        rename(root.path().join(stored(number % 2)), root.path().join(stored(1 - number % 2)))
            .unwrap();
    }
    (7..9).for_each(|number| write(root.path().join(stored(number)), "").unwrap());
    scene.gate.signal("CONT");
    scene.assert_finds(&stored(7));
    scene.assert_spares_misses();
    scene.assert_finds(&stored(8));
}

#[test]
fn links_are_followed_also_when_they_are_switched() {
    let top = tempfile::tempdir().unwrap();
    let path = |name: &str| top.path().join(name);
    let point = |link: &str, target: &str, key: usize| {
        create_dir_all(path(target)).unwrap();
        write(path(target).join(stored(key)), "").unwrap();
        symlink(path(target), path("draft")).unwrap();
        rename(path("draft"), path(link)).unwrap();
    };
    point("current", "first", 1);
    let mut scene = scene_over(&path("current"));
    let steps = [("first/uploads", "shared"), ("first/uploads", "other"), ("current", "second")];
    for (number, (link, target)) in (10..).step_by(2).zip(steps) {
        point(link, target, number);
        scene.assert_finds(&stored(number));
        scene.assert_spares_misses();
        write(path(target).join(stored(number + 1)), "").unwrap();
        scene.assert_finds(&stored(number + 1));
    }
}

#[test]
fn a_folder_that_is_removed_and_made_again_is_noticed() {
    let top = tempfile::tempdir().unwrap();
    let (root, linked) = (top.path().join("root"), top.path().join("linked"));
    let mut scene = scene_over(&root);
    create_dir_all(&linked).unwrap();
    symlink(&linked, root.join("link")).unwrap();
    for (number, folder) in (1..).zip([&linked, &linked, &root, &root]) {
        scene.await_answers();
        // An open file delays the news of its folder's removal. Without one, the inode is reused.
        let _open = (number % 2 == 1).then(|| std::fs::File::create(folder.join("open")).unwrap());
        std::fs::remove_dir_all(folder).unwrap();
        create_dir_all(folder).unwrap();
        write(folder.join(stored(number)), "").unwrap();
        scene.assert_finds(&stored(number));
    }
    scene.assert_spares_misses();
}

#[test]
fn a_file_system_without_events_is_refused_by_name() {
    let yaml = "upstream: http://127.0.0.1:9\nsets: { a: { source: { directory: /proc }, freshness: live } }";
    let said = Gate::try_start(yaml).err().unwrap();
    assert!(said.contains("procfs") && said.contains("snapshot"), "{said}");
}
