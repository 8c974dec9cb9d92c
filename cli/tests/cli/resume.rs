//! Checkpoints: going on after the last epoch, a signal, a kill, a full disk or a NaN.

use crate::samples::{PETS, assert_close, fixture, logged, probabilities, with_pets};
use crate::sandbox::Sandbox;

#[track_caller]
fn assert_same_run(sandbox: &Sandbox, one: &str, other: &str) {
    for name in ["main/loss", "validation/main/loss"] {
        assert_eq!(logged(sandbox, one, name), logged(sandbox, other, name));
    }
    let model = |folder| sandbox.read(&format!("{folder}/model.safetensors"));
    assert!(model(one) == model(other), "the models differ");
}

#[test]
fn a_resumed_run_has_the_bits_of_one_that_never_stopped() {
    let sandbox = with_pets();
    sandbox.run(&format!("{PETS} -e 1 -o first --seed 7"));
    let settings = [
        "--dropout 0.2 --schedule cosine --schedule-epochs 6 --warmup 9 --clip-norm 0.5",
        "--optimizer sgd --momentum 0.9 --schedule step --schedule-epochs 1 --early-stopping 9",
        "--label price --loss huber --optimizer adamw",
        "--init first",
    ];
    for flags in settings {
        sandbox.run(&format!("{PETS} {flags} -e 4 -o whole"));
        sandbox.run(&format!("{PETS} {flags} -e 2 -o parts"));
        let run = sandbox.run(&format!("{PETS} {flags} -e 4 --resume parts"));
        assert!(!run.stderr.contains("warning") && !run.stderr.contains("kept the results"));
        assert_same_run(&sandbox, "whole", "parts");
    }
}

#[cfg(sim)]
#[test]
fn a_run_goes_on_on_another_device() {
    let sandbox = with_pets();
    let on_card = PETS.replace("-g -1", "--simulate titanx");
    sandbox.run(&format!("{PETS} -e 3 -o whole"));
    sandbox.run(&format!("{PETS} -e 1 -o parts"));
    sandbox.run(&format!("{on_card} -e 2 -r parts"));
    sandbox.run(&format!("{PETS} -e 3 -r parts"));
    assert_close(
        &logged(&sandbox, "parts", "main/loss"),
        &logged(&sandbox, "whole", "main/loss"),
        1e-4,
    );
}

#[test]
fn other_rows_are_refused_and_other_settings_are_named() {
    let sandbox = with_pets();
    sandbox.run(&format!("{PETS} -e 1"));
    sandbox.refuse(&format!("{PETS} -e 2 -r result --limit 50"), 1, "other rows");
    sandbox.refuse(&format!("{PETS} -e 2 -r result --optimizer sgd"), 1, "optimizer");
    let run = sandbox.run(&format!("{} -e 2 -r result -o other", PETS.replace("0.02", "0.5")));
    assert!(run.stderr.contains("--lr was 0.02 and is now 0.5"), "{}", run.stderr);
    assert_eq!(logged(&sandbox, "result", "epoch"), [1.0]);
    assert_eq!(logged(&sandbox, "other", "epoch"), [1.0, 2.0]);
}

#[test]
fn a_nan_stops_the_run_and_leaves_the_last_good_checkpoint() {
    let sandbox = with_pets();
    let flags = format!("{PETS} --label price --optimizer sgd");
    sandbox.run(&format!("{flags} -e 1"));
    let good = sandbox.read("result/checkpoint.safetensors");
    let run = sandbox.refuse(
        &format!("{} -r result", flags.replace("0.02", "1e9")),
        1,
        "diverged in epoch 2",
    );
    assert!(run.stderr.contains("learning rate") && run.stderr.contains("last good checkpoint"));
    assert!(good == sandbox.read("result/checkpoint.safetensors"));
}

#[test]
fn a_run_that_diverges_early_leaves_its_first_epoch() {
    let (sandbox, flags) = (with_pets(), format!("{PETS} --label price --optimizer sgd"));
    let rising = "--schedule step --schedule-epochs 1 --schedule-factor 1e30";
    sandbox.refuse(&format!("{flags} -e 9 {rising}"), 1, "diverged in epoch 2");
    let run = sandbox.run(&format!("{flags} -e 2 -r result"));
    assert!(run.stderr.contains("resuming after 1 epoch"), "{}", run.stderr);
}

#[test]
fn a_run_that_diverges_slowly_says_so_and_leaves_a_checkpoint_that_recovers() {
    let sandbox = with_pets();
    let flags =
        "train -g -1 --noplot --data pets.csv --hidden none --label price --optimizer sgd -f 1";
    for validation in ["0.2", "0"] {
        let flags = format!("{flags} --validation {validation}");
        let run =
            sandbox.refuse(&format!("{flags} -e 99 --lr 6 --warmup 40"), 1, "last good checkpoint");
        assert!(logged(&sandbox, "result", "main/loss").pop() > Some(1e20), "{}", run.stderr);
        let predicted = sandbox.run("predict --model result --data pets.csv").stderr;
        assert!(predicted.contains("warning: the run diverged in epoch"), "{predicted}");
        sandbox.run(&format!("{flags} -e 50 -f 50 --lr 0.1 -r result"));
        assert!(logged(&sandbox, "result", "main/loss").pop() < Some(0.1));
        assert!(!sandbox.run("predict --model result --data pets.csv").stderr.contains("diverged"));
    }
    // This one ends before its loss overflows.
    let trained = sandbox.run(&format!("{flags} -e 4 --lr 6")).stderr;
    let predicted = sandbox.run("predict --model result --data pets.csv").stderr;
    assert!([trained, predicted].iter().all(|said| said.contains("warning: the run diverged")));
}

/// How often a run with `--profile` did the piece of saving called `name`.
fn times_done(sandbox: &Sandbox, folder: &str, name: &str) -> usize {
    let profile = sandbox.json(&format!("{folder}/profile.json"));
    let entry =
        profile["kernels"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
    assert_eq!(entry["phase"], "saving");
    (entry["total_ms"].as_f64().unwrap() / entry["mean_ms"].as_f64().unwrap()).round() as usize
}

#[test]
fn short_epochs_are_not_each_saved_but_the_last_always_is() {
    let (sandbox, flags) = (with_pets(), PETS.replace("-b 16", "-b 100") + " --profile");
    sandbox.run(&format!("{flags} -e 400 -o seldom"));
    for name in ["write checkpoint", "write log"] {
        assert!(times_done(&sandbox, "seldom", name) < 200, "{name}");
    }
    assert_eq!(logged(&sandbox, "seldom", "epoch").len(), 400);
    let run = sandbox.run(&format!("{flags} -e 410 -f 4 -r seldom"));
    assert!(run.stderr.contains("resuming after 400 epochs"), "{}", run.stderr);
    assert_eq!(times_done(&sandbox, "seldom", "write checkpoint"), 3);
    assert!(sandbox.json("seldom/profile.json")["phases_ms"]["saving"].as_f64() > Some(0.0));
}

/// The files were written by `PETS` with `-e 2 --early-stopping 9`. Never write them again.
#[test]
fn files_of_format_version_1_still_load() {
    let sandbox = with_pets();
    for name in ["model.safetensors", "checkpoint.safetensors"] {
        sandbox.write(&format!("old/{name}"), fixture(&format!("format-1/{name}")));
        let run = sandbox.run(&format!("predict --model old/{name} --data pets.csv"));
        let wanted =
            probabilities(&String::from_utf8(fixture("format-1/predictions.csv")).unwrap());
        assert_close(&probabilities(&run.stdout)[..wanted.len()], &wanted, 1e-5);
    }
    sandbox.run(&format!("{PETS} -e 3 --early-stopping 9 -r old"));
    let losses = logged(&sandbox, "old", "main/loss");
    assert!(losses.len() == 3 && losses[2] < losses[1]);
}

#[cfg(unix)]
mod signals {
    use std::io::{BufRead, BufReader, Lines};
    use std::process::{Child, ChildStdout, Command, Stdio};

    use super::*;
    use crate::sandbox::Run;

    /// Starts an endless run in `parts`, and waits for its second epoch to end.
    fn start(sandbox: &Sandbox, flags: &str) -> (Child, Lines<BufReader<ChildStdout>>) {
        let mut command = sandbox.command(&format!("{flags} -e 1000000 -o parts"));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        lines.find(|line| line.as_ref().unwrap().starts_with("2 ")).unwrap().unwrap();
        (child, lines)
    }

    fn finish_and_compare(sandbox: &Sandbox, flags: &str) {
        // The checkpoint may be an epoch ahead of the log.
        let epochs = logged(sandbox, "parts", "epoch").len() + 2;
        sandbox.run(&format!("{flags} -e {epochs} -r parts"));
        sandbox.run(&format!("{flags} -e {epochs} -f 1000 -o whole"));
        assert_same_run(sandbox, "whole", "parts");
    }

    #[test]
    fn ctrl_c_saves_a_checkpoint_within_the_epoch() {
        for batch in ["-b 1", "-b 1000", "-b 4 --ensemble 3 --threads 2"] {
            let (sandbox, flags) =
                (with_pets(), PETS.replace("-b 16", batch) + " --dropout 0.1 -f 1000000");
            let (child, lines) = start(&sandbox, &flags);
            // Twice, as `timeout` does.
            let kill = format!("kill -INT {0}; kill -INT {0} 2>/dev/null; true", child.id());
            assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
            drop(lines);
            let output = child.wait_with_output().unwrap();
            let message = String::from_utf8(output.stderr).unwrap();
            assert!(
                output.status.code() == Some(1) && message.contains("--resume parts"),
                "{message}"
            );
            sandbox.run("predict --model parts --data pets.csv");
            finish_and_compare(&sandbox, &flags.replace(" -f 1000000", ""));
        }
    }

    #[test]
    fn a_kill_leaves_a_whole_checkpoint_and_a_live_run_keeps_others_out() {
        let sandbox = with_pets();
        let (mut child, _lines) = start(&sandbox, &format!("{PETS} -f 1"));
        let second = Run::of(&mut sandbox.command(&format!("{PETS} -o parts")));
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(second.stderr.contains("another run is writing to parts"), "{second:?}");
        finish_and_compare(&sandbox, PETS);
    }

    #[test]
    fn a_long_run_is_saved_on_its_way_without_being_asked() {
        let sandbox = with_pets();
        let (mut child, mut lines) = start(&sandbox, PETS);
        let is_saved = || sandbox.path("parts/checkpoint.safetensors").exists();
        let ended_by_saving =
            lines.any(|_| is_saved() && !logged(&sandbox, "parts", "epoch").is_empty());
        let was_running = child.try_wait().unwrap().is_none();
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(ended_by_saving && was_running);
        sandbox.run("predict --model parts/checkpoint.safetensors --data pets.csv");
    }

    #[test]
    fn a_write_that_fails_leaves_the_last_checkpoint() {
        let sandbox = with_pets();
        sandbox.run(&format!("{PETS} -e 1"));
        let good = sandbox.read("result/checkpoint.safetensors");
        // A limit on file size fails a write half-way, as a full disk does.
        let script = format!("trap '' XFSZ; ulimit -f 2; exec \"$0\" {PETS} -r result");
        let mut shell = Command::new("sh");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_warpmill")]).current_dir(sandbox.path(""));
        let run = Run::of(&mut shell);
        assert!(
            run.status == Some(1) && run.stderr.contains("cannot save a checkpoint"),
            "{run:?}"
        );
        assert!(good == sandbox.read("result/checkpoint.safetensors"));
        assert_eq!(std::fs::read_dir(sandbox.path("result")).unwrap().count(), 4);
    }
}
