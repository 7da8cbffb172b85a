//! The commands for a log that is running: `info`, `remove-slot --live`, `archive`, `prune`, and parts of `dump`.

use std::io::{BufRead, BufReader};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, SystemTime};
use std::{fs, thread};

use pagewal::streams::Change;
use pagewal::{inspect, offline};

use crate::*;

fn texts(dir: impl AsRef<Path>, rest: &[&str]) -> Vec<String> {
    let lines = run(0, "dump", dir, &[rest, &["--json"]].concat());
    let lines = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    lines.filter_map(|line| Some(line["text"].as_str()?.trim_end().to_owned())).collect()
}

/// Windows shows a writer by refusing to read its lock file, which Wine does not do.
fn shows_its_writer(dir: &Path) -> bool {
    !cfg!(windows) || fs::read(dir.join("lock")).is_err()
}

#[test]
fn info_tells_of_a_writer_and_never_makes_its_open_fail() {
    let (dir, wal) = new_log();
    assert_eq!(json(0, "info", &dir, &[])["writer_is_running"], shows_its_writer(dir.as_ref()));
    let crashed = testkit::fixtures::crashed_copy(&dir);
    let info = json(0, "info", &crashed, &[]);
    assert_eq!(
        (&info["status"], &info["writer_is_running"]),
        (&"not_closed".into(), &false.into())
    );
    wal.close().unwrap();
    assert_eq!(json(0, "info", &dir, &[])["writer_is_running"], false);

    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            (0..30).for_each(|_| _ = command("info", &dir, &[]).output());
            is_done.store(true, SeqCst);
        });
        while !is_done.load(SeqCst) {
            small().open(&dir).unwrap();
        }
    });
}

#[test]
fn info_shows_usage_as_the_library_does_with_lost_slots_and_saved_files() {
    let (dir, [_, _, third]) = three_records();
    damage(&dir, third.lsn);
    let saved = offline::repair(&dir).unwrap().apply().unwrap().unwrap();
    let wal = small().open(&dir).unwrap();
    wal.create_slot("dead", wal.first_lsn())
        .and_then(|()| wal.limit_slot("dead", Some(10)))
        .unwrap();
    wal.checkpoint(wal.commit(&[1; 4 * SEGMENT]).unwrap().end).unwrap();
    drop(wal);
    let wal = small().open(&dir).unwrap();
    let (info, usage) = (json(0, "info", &dir, &[]), wal.usage());
    assert_eq!([&info["disk_bytes"], &info["spare_bytes"]], [usage.disk_bytes, usage.spare_bytes]);
    let (slot, cut) = (&info["slots"][0], &info["cut_directories"][0]);
    assert_eq!(
        [&slot["is_lost"], &slot["held_bytes"], &slot["limit_bytes"]],
        [&Value::from(true), &0.into(), &10.into()]
    );
    assert_eq!(cut["name"], saved.file_name().unwrap().to_str().unwrap());
    assert_eq!(info["disk_use_bytes"], usage.disk_bytes + cut["bytes"].as_u64().unwrap());
    let writer = if shows_its_writer(dir.as_ref()) { "running" } else { "none" };
    assert_says(&run(0, "info", &dir, &[]), &[writer, "lost, and holds nothing", "cut-"]);
}

#[test]
fn a_running_writer_removes_a_slot_and_a_dead_one_is_said_not_to_answer() {
    let (dir, wal) = new_log();
    wal.create_slot("replica", wal.first_lsn()).unwrap();
    let crashed = testkit::fixtures::crashed_copy(&dir);
    assert_says(&run(1, "remove-slot", &dir, &["replica", "--yes"]), &["--live"]);
    assert_says(&run(2, "remove-slot", &dir, &["other", "--live", "--yes"]), &["no slot"]);
    run(4, "remove-slot", &dir, &["replica", "--live"]);
    assert_eq!(wal.slots().len(), 1);
    assert_eq!(
        json(0, "remove-slot", &dir, &["replica", "--live", "--yes", "--timeout", "120"])["applied"],
        true
    );
    assert!(wal.slots().is_empty());

    let before = Snapshot::of(&crashed);
    let words = ["replica", "--live", "--yes", "--timeout"];
    assert_eq!(
        json(1, "remove-slot", &crashed, &[&words[..], &["0.1"]].concat())["error"]["kind"],
        "no_answer"
    );
    before.assert_unchanged(&crashed);
    if cfg!(unix) {
        let mut child =
            command("remove-slot", &crashed, &[&words[..], &["3600"]].concat()).spawn().unwrap();
        eventually("it has asked", || Snapshot::of(&crashed) != before);
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill -INT {}", child.id())])
                .status()
                .unwrap()
                .success()
        );
        assert_eq!(child.wait().unwrap().code(), Some(130));
        before.assert_unchanged(&crashed);
    }
}

#[test]
fn an_archiver_follows_across_restarts_and_says_when_it_has_missed_a_segment() {
    let ((dir, mut wal), archive) = (new_log(), temp_dir());
    let to = archive.path().to_str().unwrap();
    let mut child = command("archive", &dir, &[to, "--follow", "--json"]).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    for number in 1..4 {
        wal.commit(b"record").and_then(|_| wal.switch_segment()).unwrap();
        let line: Value = serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
        assert_eq!(line["file"], format!("{number:016x}.wal"));
        wal.close().unwrap();
        wal = small().open(&dir).unwrap();
    }
    child.kill().and_then(|()| child.wait()).unwrap();
    assert_eq!(inspect::verify(&archive).unwrap().records, 3);
    assert_eq!(json(0, "archive", &dir, &[to])["segments"], 0);

    wal.checkpoint(wal.commit(&[1; 2 * SEGMENT]).unwrap().end).unwrap();
    assert_eq!(json(1, "archive", &dir, &[to])["error"]["kind"], "missed");
    assert_eq!(inspect::verify(&archive).unwrap().records, 3);
    assert_says(
        &run(2, "archive", &archive, &[dir.path().to_str().unwrap()]),
        &["archive already"],
    );
}

#[test]
fn pruning_shows_first_and_keeps_what_an_lsn_a_time_or_a_backup_needs() {
    let [dir, archive, backup, restored] = [(); 4].map(|()| temp_dir());
    let [to, from] = [&archive, &backup].map(|dir| dir.path().to_str().unwrap());
    let wal = small().record_times(Duration::from_millis(1)).open(&dir).unwrap();
    wal.create_slot("archiver", wal.first_lsn()).unwrap();
    let places = [(); 6].map(|()| {
        let at = wal.commit(b"record").unwrap();
        (at, wal.switch_segment().map(|_| SystemTime::now()).unwrap())
    });
    wal.checkpoint(places[4].0.lsn).and_then(|()| wal.backup(&backup)).unwrap();
    wal.close().unwrap();
    assert_eq!(json(0, "archive", &dir, &[to])["segments"], 6);

    let (before, lsn) = (Snapshot::of(&archive), places[1].0.lsn.to_string());
    assert_eq!(json(4, "prune", &archive, &["--before", &lsn])["drops"][0]["to_lsn"], lsn);
    assert_says(&run(2, "prune", &archive, &["--yes"]), &["--before"]);
    assert_says(&run(2, "prune", &dir, &["--before", &lsn, "--yes"]), &["only an archive"]);
    assert_says(
        &run(2, "prune", &archive, &["--before-backup", to, "--yes"]),
        &["not an unopened backup"],
    );
    before.assert_unchanged(&archive);
    let by_backup = || json(4, "prune", &archive, &["--before-backup", from])["warning"].clone();
    assert_eq!(by_backup(), Value::Null);
    let moved = [4, 5, 6].map(|number| format!("{number:016x}.wal"));
    let shift = |from: &Path, to: &Path| {
        moved.iter().for_each(|name| fs::rename(from.join(name), to.join(name)).unwrap());
    };
    shift(archive.path(), restored.path());
    assert!(by_backup().as_str().unwrap().contains("does not go on from"));
    shift(restored.path(), archive.path());

    let time = jiff::Timestamp::try_from(places[2].1).unwrap().to_string();
    for (words, left) in
        [(["--before", &lsn], 5), (["--before-time", &time], 4), (["--before-backup", from], 2)]
    {
        assert_eq!(json(0, "prune", &archive, &[&words[..], &["--yes"]].concat())["applied"], true);
        assert_eq!(inspect::verify(&archive).unwrap().records, left);
        if left == 4 {
            run(0, "restore", &archive, &[restored.path().to_str().unwrap(), "--to-time", &time]);
        }
    }
    assert_eq!(fs::read_dir(&archive).unwrap().count(), 2);
}

#[test]
fn an_archive_of_streams_is_not_pruned_by_time_since_old_entries_are_still_needed() {
    let [dir, archive] = [(); 2].map(|()| temp_dir());
    let streams = small().record_times(Duration::from_millis(1)).open_streams(&dir).unwrap();
    streams.create_slot("archiver", streams.first_lsn()).unwrap();
    let ends = [1, 2, 3].map(|index| {
        let mut change = Change::new();
        change.push(1, index, b"entry");
        streams.commit(&mut change).unwrap();
        (streams.switch_segment().unwrap(), SystemTime::now())
    });
    streams.close().unwrap();
    run(0, "archive", &dir, &[archive.path().to_str().unwrap()]);
    let before = Snapshot::of(&archive);
    let time = jiff::Timestamp::try_from(ends[1].1).unwrap().to_string();
    let refusal = run(2, "prune", &archive, &["--before-time", &time, "--yes"]);
    assert_says(&refusal, &["streams", "--before-backup"]);
    let plan = json(4, "prune", &archive, &["--before", &ends[1].0.to_string()]);
    assert!(plan["warning"].as_str().unwrap().contains("streams"));
    before.assert_unchanged(&archive);
}

#[test]
fn dump_takes_what_matches_and_the_last_few() {
    let (dir, wal) = new_log();
    let all = Vec::from_iter((0..3000).map(|number| format!("row {number}")));
    let padded = |rows: &[String]| batch_of(rows.iter().map(|row| format!("{row:200}")));
    let places =
        Vec::from_iter(all.chunks(3).map(|rows| wal.append_batch(&mut padded(rows)).unwrap()));
    drop(wal);
    for count in [0, 1, 2, 700, 3000, 5000] {
        assert_eq!(
            texts(&dir, &["--tail", &count.to_string()]),
            all[3000usize.saturating_sub(count)..]
        );
    }
    assert_eq!(texts(&dir, &["--grep", r"(?i)ROW 1\d "]), all[10..20]);
    assert_eq!(texts(&dir, &["--grep", r"row 1\d ", "--tail", "3", "-n", "2"]), all[17..19]);
    let (from, to) = (places[1].lsn.to_string(), shifted(places[2].lsn, 1).to_string());
    assert_eq!(texts(&dir, &["--from", &from, "--to", &to, "--tail", "9"]), all[3..7]);
    assert_eq!(json(0, "dump", &dir, &["--grep", "99 ", "--stats"])["records"], 30);
    assert_says(&run(2, "dump", &dir, &["--grep", "(row"]), &["unclosed group"]);

    // It does not read the start.
    damage(&dir, places[5].lsn);
    assert_eq!(texts(&dir, &["--tail", "1"]), all[2999..]);

    let dir = temp_dir();
    let mut change = Change::new();
    (0..).zip(&all).for_each(|(index, row)| change.push(7, index, row.as_bytes()));
    small().open_streams(&dir).unwrap().commit(&mut change).unwrap();
    assert_eq!(texts(&dir, &["--stream", "7", "--tail", "5", "-n", "2"]), all[2995..2997]);
    assert_eq!(texts(&dir, &["--stream", "7", "--grep", r" 1\d$", "--tail", "3"]), all[17..20]);
}

#[cfg(unix)]
#[test]
fn a_follower_ends_once_nobody_reads_it_though_nothing_more_is_written() {
    let (dir, _) = three_records();
    let mut child = command("dump", &dir, &["--follow", "--tail", "1"]).spawn().unwrap();
    let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert!(line.ends_with("three"), "{line}");
    eventually("it ends", || child.try_wait().unwrap().is_some());
    assert!(child.wait().unwrap().success());
}
