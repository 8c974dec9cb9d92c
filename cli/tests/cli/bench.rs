//! `warpmill bench`.

use serde_json::Value;

use crate::sandbox::Sandbox;

fn objects(arguments: &str) -> Vec<Value> {
    let output = Sandbox::new().run(&format!("bench {arguments} --json")).stdout;
    output.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn each_workload_gives_one_object_on_the_cpu() {
    for (workload, sizes, compared) in [
        ("add", "", &["end_to_end_ms", "plain_loop_ms"][..]),
        ("interaction", "", &["plain_loop_ms"]),
        ("gemm", "--m 3 --k 5", &[]),
    ] {
        let [object] = &objects(&format!("{workload} --n 70 {sizes} -g -1"))[..] else { panic!() };
        assert_eq!((&object["workload"], &object["n"]), (&workload.into(), &70.into()));
        assert!(object["device"].as_str().unwrap().starts_with("CPU"));
        let mut times = compared.iter().chain(&["median_ms", "rate"]);
        assert!(times.all(|&name| object[name].as_f64() > Some(0.0)), "{object}");
    }
}

#[test]
fn a_network_is_timed_in_training_and_in_inference() {
    for (flag, workload) in [("", "training"), ("--predict", "inference")] {
        let arguments = format!("network --layers 5,9,2 -b 3 {flag} -g -1");
        let [object] = &objects(&arguments)[..] else { panic!() };
        assert_eq!((&object["workload"], &object["weights"]), (&workload.into(), &63.into()));
        assert!(object["batch"] == 3 && object["median_ms"].as_f64() > Some(0.0), "{object}");
    }
}

#[test]
#[cfg_attr(not(sim), ignore = "needs the simulator")]
fn a_simulated_card_has_no_time() {
    let [cpu, card] = &objects("interaction --n 9 --simulate gtx1080")[..] else { panic!() };
    assert!(cpu["median_ms"].is_f64() && cpu["simulated"] == false, "{cpu}");
    assert!(card["median_ms"].is_null() && card["simulated"] == true, "{card}");
    let table = Sandbox::new().run("bench gemm --n 9 --simulate gtx1080").stdout;
    assert!(table.contains("9x9x9  kernel       simulated"), "{table}");
}

#[test]
fn a_plot_is_drawn_or_its_failure_is_named() {
    let sandbox = Sandbox::new();
    sandbox.run("bench gemm --n 4 -g -1 --plot time.png");
    assert!(sandbox.read("time.png").starts_with(b"\x89PNG"));
    sandbox.refuse("bench gemm --n 4 -g -1 --plot absent/time.png", 1, "absent/time.png");
}

#[test]
fn impossible_sizes_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.refuse("bench add --n 0", 2, "at least 1");
    sandbox.refuse("bench add --k 3", 2, "for gemm");
    sandbox.refuse("bench add --predict", 2, "for network");
    sandbox.refuse("bench network --layers 3", 2, "the inputs and the outputs");
    sandbox.refuse("bench network -b 10000000000000 -g -1", 1, "bytes");
    sandbox.refuse("bench interaction --n 10000000 -g -1", 1, "800000000000000 bytes");
}

#[test]
fn a_picture_is_fitted_written_and_read_again() {
    let (sandbox, short) = (Sandbox::new(), "bench image --steps 30 --batch 256 -g -1");
    let fit = |more: &str| -> Value {
        serde_json::from_str(&sandbox.run(&format!("{short} {more} --json")).stdout).unwrap()
    };
    for object in [fit("--n 12 -o fitted.png"), fit("--file fitted.png")] {
        assert!(object["psnr"].as_f64() > Some(20.0) && object["median_ms"].is_f64(), "{object}");
        assert_eq!((&object["workload"], &object["width"]), (&"image".into(), &12.into()));
    }
    sandbox.refuse(&format!("{short} --file fitted.png -o ./fitted.png"), 2, "would overwrite");
    sandbox.refuse(&format!("{short} --file absent.png"), 1, "absent.png");
    sandbox.refuse(&format!("{short} --n 100000"), 1, "100000 by 100000");
}
