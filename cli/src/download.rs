//! Fetching a file from the first mirror that has it whole.

use std::fs;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ring::digest::{SHA256, digest};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use warpmill_data::internal::unpack;

use crate::console::{self, note};

const BAR: &str = "[{bar:40}] {bytes}/{total_bytes}, {bytes_per_sec}";
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
const BODY_TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// A file that mirrors serve as `NAME.gz`. Its size and checksum are those of its unpacked bytes.
#[derive(Clone, Copy)]
pub struct Download {
    pub name: &'static str,
    pub bytes: u64,
    pub sha256: &'static str,
}

/// Makes sure that `folder` has `file`, unpacked and whole.
pub fn ensure(file: &Download, mirrors: &[&str], folder: &Path) -> Result<()> {
    let path = folder.join(file.name);
    if fs::read(&path).is_ok_and(|bytes| file.verify(&bytes).is_ok()) {
        return Ok(());
    }
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let mut failures = Vec::new();
    for mirror in mirrors {
        let url = format!("{}/{}.gz", mirror.trim_end_matches('/'), file.name);
        note!("downloading {url}");
        match file.fetch(&url) {
            Ok(bytes) => return Ok(warpmill::store::replace_file(&path, &[&bytes])?),
            Err(error) => failures.push(format!("{error:#}")),
        }
    }
    bail!(
        "no mirror gave {} ({}); fetch MNIST's four files another way, and give their folder to \
         --data",
        file.name,
        failures.join("; ")
    )
}

impl Download {
    fn fetch(&self, url: &str) -> Result<Vec<u8>> {
        let packed = self.receive(url).context(url.to_owned())?;
        let bytes = unpack(url, &packed, self.bytes + 1)?;
        self.verify(&bytes).context(url.to_owned()).map(|()| bytes)
    }

    fn receive(&self, url: &str) -> Result<Vec<u8>> {
        #[allow(deprecated, reason = "the files are public and checksummed, and ring builds fast")]
        let crypto = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(crypto);
        let address = url.split_once("://").map_or(url, |(_, address)| address);
        let is_local = ["127.", "localhost"].iter().any(|host| address.starts_with(host));
        let config = ureq::Agent::config_builder()
            .tls_config(tls.root_certs(trusted_roots()).build())
            .proxy(ureq::Proxy::try_from_env().filter(|_| !is_local))
            .timeout_connect(Some(ANSWER_TIMEOUT))
            .timeout_recv_response(Some(ANSWER_TIMEOUT))
            .timeout_recv_body(Some(BODY_TIMEOUT));
        let body = config.build().new_agent().get(url).call()?.into_body();
        let bar = console::progress_bar(body.content_length().unwrap_or(0), BAR);
        // Packing adds little even to bytes that it cannot shrink.
        let most_bytes = 2 * self.bytes + 4096;
        let mut packed = Vec::new();
        bar.wrap_read(body.into_reader()).take(most_bytes).read_to_end(&mut packed)?;
        Ok(packed)
    }

    fn verify(&self, bytes: &[u8]) -> Result<()> {
        let sum: String =
            digest(&SHA256, bytes).as_ref().iter().map(|b| format!("{b:02x}")).collect();
        ensure!(sum == self.sha256, "its checksum is wrong");
        Ok(())
    }
}

/// The system's certificates, which include those of a company's proxy, or else Mozilla's.
fn trusted_roots() -> RootCerts {
    let system = rustls_native_certs::load_native_certs().certs;
    if system.is_empty() {
        return RootCerts::WebPki;
    }
    system.iter().map(|der| Certificate::from_der(der).to_owned()).into()
}

/// Against servers on the loopback interface.
#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use flate2::{Compression, write::GzEncoder};
    use tempfile::TempDir;

    use super::*;

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    fn folder_with(name: &str, bytes: &[u8]) -> TempDir {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join(name), bytes).unwrap();
        folder
    }

    /// The first example of FIPS 180.
    const FILE: Download = Download {
        name: "file",
        bytes: 3,
        sha256: "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
    };

    /// Starts a mirror that always answers with `status` and `body`, less its last `cut` bytes.
    fn mirror(status: u16, body: Vec<u8>, cut: usize) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/set/", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let lines = BufReader::new(&client).lines().map_while(Result::ok);
                let request: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
                let status = if request[0].starts_with("GET /set/file.gz ") { status } else { 404 };
                let head = format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n", body.len());
                // The client hangs up on an answer that is too long.
                let _ = client.write_all(&[head.as_bytes(), &body[..body.len() - cut]].concat());
            }
        });
        url
    }

    #[test]
    fn the_second_mirror_makes_up_for_any_fault_of_the_first() {
        let good = mirror(200, gzip(b"abc"), 0);
        let faults = [
            (mirror(503, vec![], 0), "503"),
            (mirror(200, b"<html>Sign in</html>".to_vec(), 0), "HTML"),
            (mirror(200, vec![], 0), "empty"),
            (mirror(200, gzip(b"abd"), 0), "checksum"),
            (mirror(200, vec![b'a'; 1 << 20], 0), "checksum"),
            (mirror(200, gzip(b"abc"), 5), "file.gz"),
        ];
        for (bad, words) in faults {
            let cache = folder_with("other", b"");
            let message = ensure(&FILE, &[&bad], cache.path()).unwrap_err().to_string();
            assert!(message.contains(words), "wanted {words:?}: {message}");
            assert_eq!(
                fs::read_dir(cache.path()).unwrap().count(),
                1,
                "{words}: something was kept"
            );
            ensure(&FILE, &[&bad, &good], cache.path()).unwrap();
            assert_eq!(fs::read(cache.path().join("file")).unwrap(), b"abc");
        }
    }

    #[test]
    fn a_cached_file_is_kept_if_whole_and_fetched_again_if_not() {
        ensure(&FILE, &[], folder_with("file", b"abc").path()).unwrap();
        let cache = folder_with("file", b"ab");
        ensure(&FILE, &[&mirror(200, gzip(b"abc"), 0)], cache.path()).unwrap();
        assert_eq!(fs::read(cache.path().join("file")).unwrap(), b"abc");
    }
}
