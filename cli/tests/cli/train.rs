//! `warpmill train`, and what it leaves in its folder.

use warpmill::store::Model;

use crate::samples::{PETS, assert_close, logged, with_pets};
use crate::sandbox::Sandbox;

#[test]
fn with_no_data_it_learns_the_sample_and_shows_chainers_table() {
    let sandbox = Sandbox::new();
    let run = sandbox.run("train --gpu -1 --unit 64 --epoch 3");
    let lines: Vec<&str> =
        run.stdout.lines().filter(|line| !line.starts_with("# device")).collect();
    assert_eq!(lines[..5], ["GPU: -1", "# unit: 64", "# Minibatch-size: 100", "# epoch: 3", ""]);
    let columns: Vec<&str> = lines[5].split_whitespace().collect();
    assert_eq!(
        columns.join(" "),
        "epoch main/loss validation/main/loss main/accuracy validation/main/accuracy elapsed_time"
    );
    let last: Vec<f64> = lines[8].split_whitespace().map(|field| field.parse().unwrap()).collect();
    let in_log: Vec<f64> = columns.iter().map(|name| logged(&sandbox, "result", name)[2]).collect();
    assert_close(&last, &in_log, 1e-3);
    assert!(last[4] > 0.85, "{}", run.stdout);
    assert!(run.stderr.contains("6000 rows and 1000") && run.stderr.contains("--data mnist"));
    assert!(!sandbox.path("cache").exists());
    for plot in ["result/loss.png", "result/accuracy.png"] {
        let mut reader =
            png::Decoder::new(std::io::Cursor::new(sandbox.read(plot))).read_info().unwrap();
        let mut pixels = vec![0; reader.output_buffer_size().unwrap()];
        reader.next_frame(&mut pixels).unwrap();
        for colour in [[0, 114, 178], [213, 94, 0], [0, 0, 0]] {
            assert!(pixels.as_chunks::<3>().0.contains(&colour), "{plot} lacks a line or its text");
        }
    }
}

#[test]
fn a_second_run_keeps_the_first_and_repeats_its_bits() {
    let sandbox = with_pets();
    sandbox.run(&format!("{PETS} -e 2 --dropout 0.2"));
    let second = sandbox.run(&format!("{PETS} -e 2 --dropout 0.2 --threads 1"));
    assert!(second.stderr.contains("kept the results of an earlier run in"));
    let model = sandbox.read("result/model.safetensors");
    assert!(model == sandbox.read("result/previous-1/model.safetensors"));
    sandbox.run(&format!("{PETS} -e 2 --dropout 0.2 --seed 1"));
    assert!(model != sandbox.read("result/model.safetensors"));
    assert!(model == sandbox.read("result/previous-2/model.safetensors"));
}

#[cfg(sim)]
#[test]
fn a_simulated_card_says_so_and_agrees_with_the_cpu() {
    let sandbox = Sandbox::new();
    let flags = "train --hidden 24,12 --limit 70 -b 32 -e 2 --dropout 0.1 --noplot";
    sandbox.run(&format!("{flags} -g=-1 -o cpu"));
    let run = sandbox.run(&format!("{flags} --simulate gtx1080 -g 0 -o card --profile"));
    assert!(run.stdout.starts_with("GPU: 0\n") && run.stdout.contains("simulated"));
    for name in ["main/loss", "validation/main/loss"] {
        assert_close(&logged(&sandbox, "card", name), &logged(&sandbox, "cpu", name), 1e-4);
    }
    assert!(sandbox.json("card/profile.json")["per_step"]["kernels"].as_f64() > Some(0.0));
    assert!(!sandbox.json("card/trace.json")["traceEvents"].as_array().unwrap().is_empty());
}

#[test]
fn early_stopping_keeps_the_best_model() {
    let sandbox = with_pets();
    sandbox.write("odd.csv", "weight,coat,price,label\n1,long,1050,dog\n39,long,2950,dog\n");
    let flags = format!("{PETS} --validation odd.csv");
    let run = sandbox.run(&format!("{flags} -e 50 --early-stopping 2"));
    let losses = logged(&sandbox, "result", "validation/main/loss");
    let best = losses.len() - 2;
    assert!(losses.len() < 50 && losses.iter().all(|&loss| loss >= losses[best - 1]));
    assert!(run.stderr.contains(&format!("the model of epoch {best}, which had the lowest val")));
    assert!(run.stderr.contains("stopped early"));
    sandbox.run(&format!("{flags} -e {best} -o best"));
    // Only one's score says that the rows picked the epoch.
    let [kept, best] = ["result", "best"].map(|folder| {
        let mut model = Model::read(sandbox.path(folder).join("model.safetensors")).unwrap();
        model.notes.remove("score");
        model
    });
    assert_eq!(kept, best);
}

#[test]
fn the_last_of_a_repeated_flag_counts_and_the_notices_say_what_was_done() {
    let sandbox = with_pets();
    let flags = "-e 9 -e 2 --validation 0 --early-stopping 5 --precision bf16";
    let run = sandbox.run(&format!("{PETS} {flags}"));
    for words in ["ended after epoch 2", "lowest training loss", "no tensor cores for bf16"] {
        assert!(run.stderr.contains(words), "{}", run.stderr);
    }
    let run = sandbox.run(&format!("{PETS} {flags} -e 3 -r result/checkpoint.safetensors"));
    assert!(run.stderr.ends_with("are in result\n"), "{}", run.stderr);
}

#[test]
fn init_goes_on_with_the_models_own_preprocessing() {
    let sandbox = with_pets();
    sandbox.run(&format!("{PETS} -e 15"));
    sandbox.write("few.csv", "label,price,coat,weight\ndog,2500,long,30\n");
    sandbox.run("train --data few.csv --init result --validation 0 -e 1 --noplot");
    assert!(logged(&sandbox, "result", "main/loss")[0] < 0.1);
    sandbox.refuse("train --data few.csv --init result -u 9", 1, "hidden layers are [8, 8]");
}

#[test]
fn wrong_usage_is_one_line_and_status_2() {
    let sandbox = Sandbox::new();
    let cases = [
        ("--batchsize 0", "--batchsize"),
        ("--epoch -1", "--epoch"),
        ("--gpu -2", "-1 for the CPU"),
        ("--gpu 0,0", "twice"),
        ("--hidden 8,0", "--hidden"),
        ("--lr nan", "--lr"),
        ("--dropout 1", "--dropout"),
        ("--validation 1.5", "--validation"),
        ("--activation step", "leaky-relu"),
        ("--task regress --loss bce", "disagree"),
        ("--gpu -1 --threads 100000", "--threads"),
        ("--epoc 2", "--epoch"),
    ];
    for (flags, words) in cases {
        let run = sandbox.refuse(&format!("train {flags}"), 2, words);
        assert_eq!((run.stderr.lines().count(), run.stdout.as_str()), (1, ""));
    }
}

#[test]
fn a_run_that_cannot_start_is_one_line_and_touches_nothing() {
    let sandbox = Sandbox::new();
    let images = [&[0, 0, 8, 2, 0, 0, 0, 2, 0, 0, 0, 1][..], &[5, 6]].concat();
    for (folder, images, label) in [("cut", &images[..13], 1), ("stray", &images, 200)] {
        sandbox.write(&format!("{folder}/train-images-idx3-ubyte"), images);
        sandbox.write(
            &format!("{folder}/train-labels-idx1-ubyte"),
            [0, 0, 8, 1, 0, 0, 0, 2, 0, label],
        );
    }
    sandbox.write("result/log.json", "old");
    let mut cases = vec![
        ("--data cut", "truncated"),
        ("--data stray", "the label 200 is out of range"),
        ("--data absent.csv", "absent.csv"),
        ("--resume absent", "cannot resume"),
        ("--init result/log.json", "not a safetensors file"),
        ("--gpu 99", if cfg!(cuda) { "--gpu -1" } else { "`cuda` feature" }),
    ];
    if cfg!(sim) {
        cases.push(("--simulate gtx1080 --gpu 1", "GPU 1"));
    }
    for (flags, words) in cases {
        let run = sandbox.refuse(&format!("train {flags}"), 1, words);
        assert_eq!(run.stderr.lines().count(), 1, "{flags}");
        assert_eq!(sandbox.read("result/log.json"), b"old");
    }
}
