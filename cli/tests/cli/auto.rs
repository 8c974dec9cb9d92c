//! `--auto`, ensembles, and the flags' other spellings.

use warpmill::store::{Checkpoint, Model};

use crate::samples::{PETS, assert_close, fixture, logged, probabilities, with_pets};
use crate::sandbox::Sandbox;

/// What `--auto` chooses, but for a network that is quick to train.
const AUTO: &str = "train --data pets.csv --auto --hidden 8 --noplot -g -1";

fn model(sandbox: &Sandbox, folder: &str) -> Model {
    Model::read(sandbox.path(folder).join("model.safetensors")).unwrap()
}

#[test]
fn auto_says_what_it_chose_and_its_ensemble_predicts() {
    let sandbox = with_pets();
    let run = sandbox.run(&format!("{AUTO} --epochs 16"));
    for words in ["# network: a learned scale", "16 epochs in batches", "8 networks", "8 folds"] {
        assert!(run.stdout.contains(words), "{}", run.stdout);
    }
    let (_, table) = run.stdout.split_once("elapsed_time\n").unwrap();
    let numbers = table.lines().map_while(|row| row.split(' ').next()?.parse::<usize>().ok());
    assert_eq!(numbers.collect::<Vec<_>>(), [1, 2, 4, 6, 8, 10, 12, 14, 16]);
    let accuracies = logged(&sandbox, "result", "validation/main/accuracy");
    assert!(accuracies.len() == 16 && accuracies[15] > 0.9, "{accuracies:?}");
    assert!(!run.stderr.contains("--auto") && run.stderr.contains("each network's epoch"));
    assert_eq!(model(&sandbox, "result").members().len(), 8);

    sandbox.write("new.csv", "weight,coat,price\n2,long,1100.5\n38,short,2900.5\n");
    let predicted = sandbox.run("predict -g -1 --model result --data new.csv").stdout;
    let classes: Vec<_> = predicted.lines().skip(1).map(|row| &row[..3]).collect();
    assert_eq!(classes, ["cat", "dog"]);
}

#[test]
fn each_flag_overrules_its_part() {
    let sandbox = with_pets();
    let flags = "-e 2 --batch-size 7 --activation tanh --no-input-scale --weight-init he \
                 --dropout 0.3 --optimizer sgd --schedule constant --ensemble 2 --validation 0";
    let shown = sandbox.run(&format!("{AUTO} {flags}")).stdout;
    let wanted = "# network: hidden layers of 8 with tanh, dropout 0.3\n# first weights: he\n\
                  # optimizer: SGD with momentum 0\n# rate: 0.01\n\
                  # schedule: 2 epochs in batches of 7, a constant rate\n# ensemble: 2 networks\n";
    assert!(shown.contains(wanted) && !shown.contains("validation/main"), "{shown}");
    for flag in ["--include weight", "--date-order dmy"] {
        sandbox.refuse(&format!("{PETS} {flag}"), 2, "need --auto");
    }
    sandbox.refuse(&format!("{AUTO} --residual"), 2, "two or more hidden layers");
    sandbox.refuse(&format!("{AUTO} --schedule-factor 2"), 2, "needs `--schedule step`");
}

#[test]
fn an_ensemble_resumes_to_the_same_bits_on_any_threads() {
    let sandbox = with_pets();
    for flags in [format!("{AUTO} --schedule-epochs 4"), format!("{PETS} --ensemble 3")] {
        sandbox.run(&format!("{flags} -e 4 -o whole --threads 1"));
        sandbox.run(&format!("{flags} -e 2 -o parts --threads 2"));
        for other_folds in ["--seed 1", "--validation 0"] {
            sandbox.refuse(&format!("{flags} -r parts {other_folds}"), 1, "other rows");
        }
        sandbox.refuse(&format!("{flags} -r parts --ensemble 4"), 1, "leave out --ensemble");
        // The checkpoint knows these two.
        let flags = flags.replace("--auto", "").replace("--ensemble 3", "");
        let run = sandbox.run(&format!("{flags} -e 4 -r parts --threads 3"));
        assert!(!run.stderr.contains("changes course"), "{}", run.stderr);
        assert!(sandbox.read("whole/model.safetensors") == sandbox.read("parts/model.safetensors"));
        let [whole, parts] = ["whole", "parts"].map(|it| logged(&sandbox, it, "main/loss"));
        assert_eq!(whole, parts);
    }
    sandbox.refuse(&format!("{AUTO} -r parts"), 1, "began without --auto");
}

#[test]
fn a_checkpoint_has_the_epochs_of_the_network_that_stopped_last() {
    let sandbox = with_pets();
    sandbox.run(&format!("{AUTO} -e 30 --early-stopping 1"));
    let path = sandbox.path("result").join("checkpoint.safetensors");
    let first = Checkpoint::read(path).unwrap().state.history().len();
    let epochs = logged(&sandbox, "result", "main/loss").len();
    let shown = sandbox.run("inspect result/checkpoint.safetensors").stdout;
    assert!(first < epochs && shown.contains(&format!("after {epochs} epochs")), "{first} {shown}");
}

#[test]
fn init_goes_on_from_each_member() {
    let sandbox = with_pets();
    sandbox.run(&format!("{AUTO} -e 2 -o first"));
    sandbox.run(&format!("{AUTO} -e 1 --init first --lr 0 --dropout 0.2"));
    let predict = |model| sandbox.run(&format!("predict -g -1 --data pets.csv --model {model}"));
    assert_eq!(predict("first").stdout, predict("result").stdout);
    assert_eq!(model(&sandbox, "result").layers()[0].dropout, 0.2);
}

#[test]
fn ten_rows_give_a_model_and_one_class_gives_one_line() {
    let sandbox = Sandbox::new();
    let table = |label: fn(usize) -> &'static str| {
        let rows = (0..10).map(|row| format!("{}.5,{}\n", row * 7 % 10, label(row * 7 % 10)));
        format!("x,label\n{}", rows.collect::<String>())
    };
    let flags = AUTO.replace("pets", "ten");
    sandbox.write("ten.csv", table(|x| if x < 5 { "low" } else { "high" }));
    sandbox.run(&flags);
    assert_eq!(logged(&sandbox, "result", "main/accuracy").pop(), Some(1.0));
    sandbox.refuse(&format!("{flags} --ensemble 11"), 1, "10 rows cannot be divided into 11 folds");
    sandbox.write("ten.csv", table(|_| "same"));
    assert_eq!(sandbox.refuse(&flags, 1, "nothing to learn").stderr.lines().count(), 1);
}

#[test]
fn a_member_that_diverges_stops_the_run() {
    let sandbox = with_pets();
    let flags = format!("{PETS} --ensemble 3 --label price --optimizer sgd --threads 2");
    let rising = "--schedule step --schedule-epochs 1 --schedule-factor 1e30";
    let run = sandbox.refuse(&format!("{flags} -e 9 {rising}"), 1, "diverged in epoch 2");
    assert!(run.stderr.contains("last good checkpoint"), "{}", run.stderr);
    assert!(sandbox.run(&format!("{flags} -e 2 -r result")).stderr.contains("after 1 epoch"));
}

#[test]
fn a_table_is_told_of_auto_and_quiet_keeps_only_warnings() {
    let sandbox = with_pets();
    let flags = format!("{PETS} -e 1 --row-weights weight --class-weights balanced -o old");
    assert_eq!(sandbox.run(&flags).stderr.matches("--auto").count(), 1);
    let flags = format!("{PETS} --epochs 1 --weight weight --class-weight balanced --quiet");
    let run = sandbox.run(&flags);
    assert!(run.stderr.is_empty() && !run.stdout.contains("main/loss"), "{run:?}");
    assert_eq!(model(&sandbox, "result"), model(&sandbox, "old"));
    let warned = sandbox.run(&format!("{flags} --weight-init zeros")).stderr;
    assert!(
        warned.starts_with("warning: hidden")
            && warned.lines().all(|line| line.starts_with("warning: ")),
        "{warned}"
    );

    let help = sandbox.run("train --help").stdout;
    assert!(help.lines().skip(1).take(2).all(|line| line.starts_with("  warpmill train --data")));
}

#[cfg(sim)]
#[test]
fn a_simulated_card_agrees_with_the_cpu_on_an_ensemble() {
    let sandbox = with_pets();
    let flags = format!("{AUTO} --limit 40 --ensemble 2 -b 16 -e 2");
    sandbox.run(&format!("{flags} -o cpu"));
    let on_cards = format!("{} --simulate gtx1080,gtx1080", flags.replace("-g -1", ""));
    sandbox.run(&format!("{on_cards} -g 0 -o card"));
    for name in ["main/loss", "validation/main/loss"] {
        let [card, cpu] = ["card", "cpu"].map(|folder| logged(&sandbox, folder, name));
        crate::samples::assert_close(&card, &cpu, 1e-4);
    }
    sandbox.refuse(&format!("{on_cards} -g 0,1"), 2, "an ensemble of 2 trains on one device");
}

/// The files were written by these flags with `-e 2`. Never write them again.
#[test]
fn files_of_format_version_3_still_load() {
    let flags =
        "train --data visits.csv --auto --hidden 4 --ensemble 2 --schedule-epochs 3 --noplot";
    let sandbox = Sandbox::new();
    sandbox.write("visits.csv", fixture("format-3/visits.csv"));
    let wanted = probabilities(&String::from_utf8(fixture("format-3/predictions.csv")).unwrap());
    for name in ["model.safetensors", "checkpoint.safetensors"] {
        sandbox.write(&format!("old/{name}"), fixture(&format!("format-3/{name}")));
        let run = sandbox.run(&format!("predict --model old/{name} --data visits.csv"));
        assert_close(&probabilities(&run.stdout), &wanted, 1e-5);
    }
    let run = sandbox.run(&format!("{flags} -e 3 -r old"));
    assert!(run.stderr.contains("resuming after 2 epochs"), "{}", run.stderr);
    sandbox.run(&format!("{flags} -e 3 -o new"));
    assert_close(
        &logged(&sandbox, "old", "main/loss"),
        &logged(&sandbox, "new", "main/loss"),
        1e-4,
    );
}
