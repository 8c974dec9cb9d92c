//! `warpmill predict`.

use crate::samples::{PETS, assert_close, logged, probabilities, with_pets};
use crate::sandbox::Run;

fn first_fields(csv: &str) -> Vec<&str> {
    csv.lines().map(|line| line.split(',').next().unwrap()).collect()
}

#[test]
fn it_applies_the_stored_preprocessing_and_reports_the_score() {
    let sandbox = with_pets();
    sandbox.run(&format!("{PETS} -e 3 --validation pets.csv"));
    let run = sandbox.run("predict --model result/model.safetensors --data pets.csv");
    assert!(run.stdout.starts_with("prediction,'=snake,cat,dog\n"));
    let table = String::from_utf8(sandbox.read("pets.csv")).unwrap();
    let class =
        |line: &str| ["=snake", "cat", "dog"].iter().position(|c| line.ends_with(c)).unwrap();
    let chances = probabilities(&run.stdout);
    let rows = table.lines().skip(1).zip(chances.chunks(3));
    let loss: f64 = rows.map(|(line, row)| -row[class(line)].ln() / 120.0).sum();
    assert_close(&[loss], &logged(&sandbox, "result", "validation/main/loss")[2..], 1e-5);
    let score = run.stderr.split("accuracy ").nth(1).unwrap().split(' ').next().unwrap();
    let accuracy = &logged(&sandbox, "result", "validation/main/accuracy")[2..];
    assert_close(&[score.parse().unwrap()], accuracy, 1e-5);
}

#[test]
fn columns_are_matched_by_name() {
    let sandbox = with_pets();
    sandbox.run(&format!("{PETS} -e 15"));
    let predict = |table: &str, flags: &str| {
        sandbox.write("new.csv", table);
        sandbox.run(&format!("predict --model result --data new.csv {flags}"))
    };
    let plain = predict("weight,coat,price\n3,long,1150\n35,none,2750\n", "");
    assert_eq!(first_fields(&plain.stdout), ["prediction", "cat", "'=snake"]);
    assert!(!plain.stderr.contains("accuracy"));
    let shuffled = predict("Price;name;COAT;weight\n1150;Tom;long;3\n2750;Kaa;none;35\n", "");
    assert_eq!(shuffled.stdout, plain.stdout);
    assert_eq!(predict("3,long,1150\n35,none,2750\n", "").stdout, plain.stdout);

    let gaps = "weight,coat,price,label\n,long,1,cat\n35,curly,2750,dog\n3,long,1150,\n";
    let dropped = predict(gaps, "--missing drop");
    assert_eq!(first_fields(&dropped.stdout), ["prediction", "", "dog", "cat"]);
    assert!(
        dropped.stderr.contains("line 3, column \"coat\": \"curly\" was not")
            && dropped.stderr.contains("on 1 labelled row")
    );
    sandbox.refuse("predict --model result --data new.csv", 1, "line 2, column \"weight\"");
    sandbox.write("new.csv", "weight,cost\n3,1150\n");
    sandbox.refuse("predict --model result --data new.csv", 1, "model needs: coat, price");
}

#[test]
fn regression_answers_in_the_labels_units() {
    let sandbox = with_pets();
    sandbox.write("new.csv", "weight,coat\n10,long\n30,short\n");
    sandbox.run(&format!("{PETS} -e 30 -f 30 --label price --ignore label"));
    assert!(sandbox.json("result/log.json")[0].get("main/accuracy").is_none());
    sandbox.run("predict --model result --data new.csv --out prices.csv");
    let csv = String::from_utf8(sandbox.read("prices.csv")).unwrap();
    let prices: Vec<f64> = csv.lines().skip(1).map(|line| line.parse().unwrap()).collect();
    assert_close(&prices, &[1500.5, 2500.5], 60.0);
    assert!(sandbox.run("predict --model result --data pets.csv").stderr.contains("RMSE"));

    sandbox.run(&format!("{PETS} -e 1 --label price,weight"));
    let run = sandbox.run("predict --model result --data pets.csv");
    assert!(run.stdout.starts_with("prediction_price,prediction_weight\n"));
}

#[test]
fn one_logit_gives_both_probabilities() {
    let sandbox = with_pets();
    sandbox.write("two.csv", "x,label\n-2,no\n-1,no\n1,yes\n2,yes\n");
    sandbox.run("train --data two.csv --hidden none --loss bce --lr 0.3 --validation 0 --noplot");
    let run = sandbox.run("predict --model result --data two.csv");
    assert!(run.stdout.starts_with("prediction,no,yes\nno,0.9"), "{}", run.stdout);
    assert!(run.stderr.contains("accuracy 1 on 4"));
}

#[test]
fn the_folder_of_a_run_that_never_ended_points_to_its_checkpoint() {
    let sandbox = with_pets();
    sandbox.run(&format!("{PETS} -e 1"));
    std::fs::remove_file(sandbox.path("result/model.safetensors")).unwrap();
    sandbox.refuse("predict --model result --data pets.csv", 1, "checkpoint.safetensors instead");
    sandbox.run("predict --model result/checkpoint.safetensors --data pets.csv");
}

#[test]
fn ids_go_from_standard_input_to_standard_output() {
    let sandbox = with_pets();
    sandbox.run(&format!("{PETS} -e 1 --label price --ignore label"));
    sandbox.write("new.csv", "id,weight,coat\n-a1,10,long\n,,\n\"x,y\",30,short\n");
    let mut command = sandbox.command("predict --model result --data - -o - --keep ID");
    let run = Run::of(command.stdin(std::fs::File::open(sandbox.path("new.csv")).unwrap()));
    let ids: Vec<_> = run.stdout.lines().map(|line| line.rsplit_once(',').unwrap().0).collect();
    assert_eq!(ids, ["id", "-a1", "", "\"x,y\""], "{run:?}");
}

#[test]
fn no_input_model_or_old_output_is_lost() {
    let sandbox = with_pets();
    sandbox.run(&format!("{PETS} -e 1"));
    std::fs::hard_link(sandbox.path("pets.csv"), sandbox.path("link.csv")).unwrap();
    for out in ["pets.csv", "link.csv", "result/model.safetensors", "result/checkpoint.safetensors"]
    {
        let before = sandbox.read(out);
        sandbox.refuse(
            &format!("predict --model result --data pets.csv -o {out}"),
            1,
            "would overwrite",
        );
        assert!(sandbox.read(out) == before);
    }
    sandbox.write("out/old.csv", "old");
    sandbox.write("bad.csv", "weight,coat,price\n,long,1\n3,long,much\n");
    let run =
        sandbox.refuse("predict --model result --data bad.csv -o out/old.csv", 1, "--missing fill");
    assert_eq!(run.stderr.matches("error: bad.csv: line").count(), 2, "{}", run.stderr);
    assert_eq!(sandbox.read("out/old.csv"), b"old");
    assert_eq!(std::fs::read_dir(sandbox.path("out")).unwrap().count(), 1);
}

#[test]
fn what_is_assumed_or_overruled_about_activations_is_said() {
    let sandbox = with_pets();
    sandbox.run(&format!("{PETS} -e 1"));
    let said = |flags: &str| sandbox.run(&format!("predict --data pets.csv {flags}")).stderr;
    assert!(
        said("--model result --activation gelu")
            .contains("warning: the model was trained with relu")
    );
    assert!(!said("--model result --activation relu").contains("warning"));

    let tensor = |start| {
        format!(r#"{{"dtype":"F32","shape":[1,1],"data_offsets":[{start},{}]}}"#, start + 4)
    };
    for (second, words) in [(1, "none was assumed; --activation"), (2, "ReLU was assumed")] {
        let header = format!(r#"{{"0.weight":{},"{second}.weight":{}}}"#, tensor(0), tensor(4));
        sandbox.write(
            "torch",
            [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &[0; 8]].concat(),
        );
        assert!(said("--model torch --ignore coat,price,label").contains(words));
    }
}

#[test]
fn a_model_that_is_older_than_its_checkpoint_is_pointed_out() {
    let sandbox = with_pets();
    sandbox.run(&format!("{PETS} -e 1"));
    let first = sandbox.read("result/model.safetensors");
    sandbox.run(&format!("{PETS} -e 2 -r result"));
    let warns =
        || sandbox.run("predict --model result --data pets.csv").stderr.contains("not the latest");
    assert!(!warns());
    // As a kill leaves the folder.
    sandbox.write("result/model.safetensors", first);
    assert!(warns());
}
