use zip::CompressionMethod::Deflated;

use super::files::{folder, gzip, idx, npy, zip};
use super::*;

const NAMES: [&str; 4] = [
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
];
const IMAGES: [u8; 12] = [0, 10, 20, 30, 40, 50, 60, 70, 80, 90, 100, 255];

/// The four files, renamed and repacked.
fn mnist(name: fn(&str) -> String, pack: fn(&[u8]) -> Vec<u8>) -> Vec<(String, Vec<u8>)> {
    let contents = [
        idx(0x08, &[3, 2, 2], &IMAGES),
        idx(0x08, &[3], &[0, 1, 2]),
        idx(0x08, &[2, 2, 2], &IMAGES[4..]),
        idx(0x08, &[2], &[2, 0]),
    ];
    NAMES.iter().zip(contents).map(|(file, bytes)| (name(file), pack(&bytes))).collect()
}

fn load_from(files: &[(String, Vec<u8>)], path: &str) -> Result<TrainingData> {
    load(&folder(files).path().join(path), "")
}

fn dotted(name: &str) -> String {
    name.replace("-idx", ".idx")
}

#[test]
fn downloads_load_however_they_are_named_and_packed() {
    let plain = mnist(str::to_owned, <[u8]>::to_vec);
    let clean = load_from(&plain, "").unwrap();
    assert_eq!((clean.training.rows(), clean.validation.map(|set| set.rows())), (3, Some(2)));
    let both = |one: Vec<_>, other| [one, other].concat();
    let layouts = [
        mnist(dotted, <[u8]>::to_vec),
        mnist(|name| format!("{name}.gz"), gzip),
        mnist(|name| format!("{name}.gz"), <[u8]>::to_vec),
        mnist(str::to_owned, gzip),
        mnist(|name| format!("{name}.gz"), |bytes| gzip(&gzip(bytes))),
        mnist(|name| format!("emnist-digits-{}.GZ", name.replace("t10k", "test")), gzip),
        both(
            mnist(|name| format!("MNIST/raw/{name}"), <[u8]>::to_vec),
            mnist(|name| format!("MNIST/raw/{name}.gz"), gzip),
        ),
        mnist(|name| format!("{name}/{}", dotted(name)), <[u8]>::to_vec),
        both(mnist(|name| format!("{name}/{name}"), <[u8]>::to_vec), mnist(dotted, <[u8]>::to_vec)),
        both(plain.clone(), mnist(|name| format!("._{name}"), |_| vec![0; 9])),
    ];
    for files in layouts {
        let loaded =
            load_from(&files, "").unwrap_or_else(|error| panic!("{}: {error}", files[0].0));
        assert_eq!(loaded.checksum, clean.checksum, "{}", files[0].0);
    }

    let members: Vec<_> =
        plain.iter().map(|(name, bytes)| (name.as_str(), bytes.clone())).collect();
    let keras = [
        ("x_test.npy", npy("|u1", "2, 2, 2, 1", &IMAGES[4..])),
        ("y_test.npy", npy("|u1", "2, 1", &[2, 0])),
        ("x_train.npy", npy("|u1", "3, 2, 2, 1", &IMAGES)),
        ("y_train.npy", npy("|u1", "3, 1", &[0, 1, 2])),
    ];
    for archive in [zip(&members, Deflated), zip(&keras, Deflated), gzip(&zip(&keras, Deflated))] {
        assert_eq!(
            load_from(&[("data".into(), archive)], "data").unwrap().checksum,
            clean.checksum
        );
    }
}

#[test]
fn a_file_of_images_finds_its_labels() {
    let files = mnist(|name| format!("{name}/{name}"), gzip);
    let data = load_from(&files, &files[0].0).unwrap();
    assert_eq!(data.recipe.outputs.classes(), ["0", "1", "2"]);
}

#[test]
fn what_is_wrong_with_a_folder_is_named() {
    let plain = mnist(str::to_owned, <[u8]>::to_vec);
    let two =
        [mnist(|n| format!("MNIST/raw/{n}"), gzip), mnist(|n| format!("KMNIST/raw/{n}"), gzip)];
    let page = (NAMES[2].to_owned(), b"<html><body>Forbidden".to_vec());
    assert_refused(load_from(&two.concat(), ""), "two data sets");
    assert_refused(load_from(&plain[1..], ""), "but not the images");
    assert_refused(load_from(&plain[..1], ""), "no labels were found");
    assert_refused(load_from(&plain[..3], ""), "t10k-images-idx3-ubyte, but not the labels");
    assert_refused(
        load_from(&[&plain[..], &[page]].concat(), ""),
        "t10k-images-idx3-ubyte: this is an HTML",
    );
    assert_refused(load_from(&[("a.csv".into(), vec![])], ""), "a.csv; for a table, name the file");
    let workbook = zip(&[("xl/workbook.xml", vec![])], Deflated);
    assert_refused(load_from(&[("a".into(), workbook)], "a"), "Excel");
}

#[test]
fn each_array_may_have_an_archive_of_its_own() {
    let plain = mnist(str::to_owned, <[u8]>::to_vec);
    let archive =
        |name: &str, array| (format!("set-{name}.npz"), zip(&[("arr_0.npy", array)], Deflated));
    let archives = [
        archive("train-imgs", npy("|u1", "3, 2, 2", &IMAGES)),
        archive("train-labels", npy("|u1", "3", &[0, 1, 2])),
        archive("test-imgs", npy("|u1", "2, 2, 2", &IMAGES[4..])),
        archive("test-labels", npy("|u1", "2", &[2, 0])),
    ];
    let wanted = load_from(&plain, "").unwrap().checksum;
    assert_eq!(load_from(&archives, "").unwrap().checksum, wanted);
    assert_eq!(load_from(&[&archives[..], &plain].concat(), "").unwrap().checksum, wanted);
    assert_eq!(load_from(&archives, "set-train-imgs.npz").unwrap().recipe.outputs(), 3);
}

#[test]
fn images_find_labels_of_another_type_and_rank() {
    let labels = idx(0x0c, &[3, 2], &[0, 0, 0, 1, 0, 0, 9, 9].repeat(3));
    let files = folder(&[
        ("set-train-images-idx3-ubyte.gz", gzip(&idx(0x08, &[3, 2, 2], &IMAGES))),
        ("set-train-labels-idx2-int.gz", gzip(&labels)),
    ]);
    let input = Input::open(files.path().join("set-train-images-idx3-ubyte.gz")).unwrap();
    assert_eq!(input.paths().count(), 2);
}
