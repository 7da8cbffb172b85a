//! What only one file system has. `run` starts each module on the one that it is named after.

mod on_xfs {
    use pagewal::ErrorKind;

    use crate::copies::copy_in;
    use crate::direct_and_buffered;
    use crate::disk::Disk;
    use crate::support::*;

    #[test]
    fn reflinked_copy_is_refused_appends_on_a_full_disk_and_goes_on_after_a_checkpoint() {
        for options in direct_and_buffered().map(|options| options.segment_size(1 << 20)) {
            let disk = Disk::new();
            copy_in(&disk, &options, "--reflink=always");
            let wal = options.open(disk.log()).unwrap();
            // Its blocks are unshared in the background.
            std::thread::sleep(std::time::Duration::from_secs(1));
            disk.fill();
            let accepted = crate::append_until_full(&wal, crate::record, true);
            assert!(accepted.len() > 100, "only {} records", accepted.len());
            wal.close().unwrap();

            disk.free();
            let wal = options.open(disk.log()).unwrap();
            assert_replays(&wal, &[vec![b"first".to_vec()], accepted].concat());
        }
    }

    #[test]
    fn reflinked_copy_with_no_room_for_its_own_blocks_does_not_open_and_harms_nothing() {
        let disk = Disk::new();
        copy_in(&disk, &small(), "--reflink=always");
        disk.fill();
        assert_fails(small().open(disk.log()), ErrorKind::Full, &[]);
        disk.free();
        let wal = small().open(disk.log()).unwrap();
        wal.commit(b"second").unwrap();
        assert_replays(&wal, &["first", "second"]);
    }
}

mod on_xfs_with_large_blocks {
    use crate::disk::Disk;
    use crate::support::*;

    #[test]
    fn padded_flushes_never_share_a_block_of_the_file_system() {
        let disk = Disk::new();
        let wal = small().page_size(16 * KIB).pad_flushes(true).open(disk.log()).unwrap();
        let starts = [(); 3].map(|()| u64::from(wal.commit(b"record").unwrap().lsn));
        assert_eq!(starts.map(|start| start - starts[0]), [0, 16 << 10, 32 << 10]);
        assert_eq!(wal.io_mode().caveat(), None);
    }

    #[test]
    fn a_padded_log_with_a_smaller_page_opens_and_says_what_it_lacks() {
        let disk = Disk::new();
        let wal = small().page_size(PAGE).pad_flushes(true).open(disk.log()).unwrap();
        assert!(wal.io_mode().caveat().unwrap().contains("larger than the log's page"));
    }
}

mod on_btrfs {
    use std::os::unix::fs::FileExt;
    use std::{env, fs};

    use serde_json::Value;

    use crate::disk::Disk;
    use crate::fixtures::*;
    use crate::support::*;

    /// Flips a bit of these bytes on the device, so that their block fails its checksum.
    fn spoil(bytes: &[u8]) {
        let path = env::var_os("PAGEWAL_DISK_IMAGE").unwrap();
        let (image, file) = (fs::read(&path).unwrap(), fs::File::options().write(true).open(path));
        let file = file.unwrap();
        for offset in memchr::memmem::find_iter(&image, bytes) {
            file.write_all_at(&[bytes[0] ^ 1], offset as u64).unwrap();
        }
    }

    #[test]
    fn verify_names_an_unreadable_block_and_repair_keeps_all_before_it() {
        let disk = Disk::new();
        let records = fill(&small().open(disk.log()).unwrap(), 0);
        spoil(&records[8].data[5000..5032]);
        let at = u64::from(records[8].lsn) + (HEADER + 5000) as u64;

        let output = crate::pagewal("verify", disk.log()).output().unwrap();
        let error = &serde_json::from_slice::<Value>(&output.stdout).unwrap()["error"];
        assert_eq!(output.status.code(), Some(3), "{error}");
        assert_eq!(error["file"].as_str(), segment_path(disk.log(), 2).to_str());
        assert_eq!(error["offset"], (PAGE as u64 + at % SEGMENT as u64) / 4096 * 4096);

        let output = crate::pagewal("repair", disk.log()).arg("--yes").output().unwrap();
        assert!(output.status.success(), "{output:?}");
        assert_holds(disk.log(), &records[..8]);
    }
}
