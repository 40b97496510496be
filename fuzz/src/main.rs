//! Fuzzes the target that `FUZZ_TARGET` names, after writing its seeds into `FUZZ_CORPUS`.

#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;

use waypost_fuzz_targets::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap_or_default();
    let found = TARGETS.iter().find(|target| target.name == name);
    found.unwrap_or_else(|| {
        let names = TARGETS.map(|target| target.name).join(" ");
        eprintln!("set FUZZ_TARGET to one of: {names}");
        std::process::exit(2)
    })
});

fn write_seeds() {
    let seeds = (TARGET.seeds)();
    let Some(corpus) = std::env::var_os("FUZZ_CORPUS").map(PathBuf::from) else {
        return;
    };
    for (number, seed) in seeds.iter().enumerate() {
        std::fs::write(corpus.join(format!("seed-{number}")), seed).expect("a writable corpus");
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| (TARGET.run)(input));
