//! Encryption and compression, beside a plain log and beside the libraries alone.

use std::hint::black_box;

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use pagewal::{Batch, Compression, Keys, Options, Wal};

use crate::harness::{
    Outcome, TURN, Turn, contender, for_a_while, once, random_bytes, scratch, spread,
};
use crate::{on_log, run, text};

const LARGE: usize = 64 << 10;
/// How many of that size go into a turn.
const COUNT: u64 = 4096;

pub fn all() {
    for threads in [1, 16] {
        run(&format!("codecs: encrypted 128 B commits from {threads}."), |title| {
            commits(title, threads)
        });
    }
    run("codecs: encrypted appends of 64 KiB", |title| in_bulk(title, append_large));
    run("codecs: encrypted replay of 64 KiB", |title| in_bulk(title, replay_large));
    let random = |count, len| Vec::from_iter((0..count).map(|_| random_bytes(len)));
    run("codecs: LZ4, 64 KiB of text in 64 records", |title| batches(title, &text::batches()));
    run("codecs: LZ4, 64 KiB of random bytes in 64 records", |title| {
        batches(title, &[random(64, 1 << 10)])
    });
    run("codecs: LZ4, 64 KiB of random bytes in one record", |title| {
        batches(title, &[random(1, LARGE)])
    });
    run("codecs: LZ4, 100 random records of 32 B", |title| batches(title, &[random(100, 32)]));
}

fn encrypted() -> Options {
    Options::new().encryption(Keys::new(1, [7; 32]))
}

fn commits(title: &str, threads: usize) {
    let record = &random_bytes(128);
    let turn = |options: Options| {
        let dir = scratch();
        let wal = options.open(&dir).expect("open");
        let commit = || _ = wal.commit(record).expect("commit");
        // The adaptive delay learns the load first.
        for_a_while(threads, TURN / 6, commit);
        on_log(&wal, || for_a_while(threads, TURN, commit))
    };
    let contenders = vec![
        contender("plain", || turn(Options::new())),
        contender("plain again", || turn(Options::new())),
        contender("encrypted", || turn(encrypted())),
    ];
    Outcome::of(31, contenders).print(title, 0);
}

fn append_large(wal: &Wal) -> Turn {
    let record = random_bytes(LARGE);
    once(COUNT, || {
        (0..COUNT).for_each(|_| _ = wal.append(&record).expect("append"));
        wal.flush_all().expect("flush");
    })
}

fn replay_large(wal: &Wal) -> Turn {
    append_large(wal);
    once(COUNT, || {
        let (mut reader, mut seen) = (wal.replay().expect("replay"), 0);
        while reader.next_record().expect("read").is_some() {
            seen += 1;
        }
        assert_eq!(seen, COUNT);
    })
}

fn in_bulk(title: &str, work: fn(&Wal) -> Turn) {
    let turn = |options: Options| {
        let dir = scratch();
        work(&options.open(&dir).expect("open"))
    };
    let cipher_alone = || {
        let (cipher, mut bytes) = (Aes256Gcm::new(&[7; 32].into()), random_bytes(LARGE));
        for _ in 0..COUNT {
            let sealed = cipher.encrypt_inout_detached(&[0; 12].into(), &[], (&mut *bytes).into());
            black_box(sealed.expect("seal"));
        }
    };
    let contenders = vec![
        contender("plain", || turn(Options::new())),
        contender("the cipher alone", || once(COUNT, cipher_alone)),
        contender("encrypted", || turn(encrypted())),
    ];
    let outcome = Outcome::of(11, contenders);
    outcome.print(title, 0);
    println!("  encrypted, to the cipher alone: {}", spread(outcome.ratio(2, 1)));
}

/// Appends these batches in turn, building each anew.
fn batches(title: &str, all: &[Vec<Vec<u8>>]) {
    let turn = |compression| {
        let dir = scratch();
        let wal = Options::new().compression(compression).open(&dir).expect("open");
        let turn = once(COUNT, || {
            let mut batch = Batch::new();
            for records in all.iter().cycle().take(COUNT as usize) {
                batch.clear();
                records.iter().for_each(|record| batch.push(record));
                wal.append_batch(&mut batch).expect("append");
            }
            wal.flush_all().expect("flush");
        });
        Turn { bytes_written_each: wal.stats().bytes_appended as f64 / COUNT as f64, ..turn }
    };
    let mut contenders = vec![
        contender("plain", || turn(Compression::None)),
        contender("LZ4", || turn(Compression::Lz4)),
    ];
    #[cfg(feature = "zstd")]
    contenders.push(contender("Zstandard, level 1", || turn(Compression::Zstd(1))));
    contenders.push(contender("plain again", || turn(Compression::None)));
    let outcome = Outcome::of(11, contenders);
    outcome.print(title, 0);

    let mean = |size: fn(&[u8]) -> usize| {
        all.iter().map(|records| size(&records.concat())).sum::<usize>() as f64 / all.len() as f64
    };
    let (data, alone) = (mean(<[u8]>::len), mean(|data| lz4_flex::block::compress(data).len()));
    let [plain, stored] = [0, 1].map(|index| outcome.median(index, |turn| turn.bytes_written_each));
    println!("  bytes in the log, LZ4 to plain: {:.3}", stored / plain);
    println!(
        "  data to bytes in the log: {:.3}, and for LZ4 alone {:.3}",
        data / stored,
        data / alone
    );
}
