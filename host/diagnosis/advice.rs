//! Turning findings into advice.

use super::{Card, Diagnosis, Library, Link, cuda_version, gibibytes, listed};

/// The first CUDA whose driver has every call that warpmill makes.
const OLDEST_CUDA: u32 = 11_040;
/// Cards of one model differ by less than this in their clocks.
const UNEQUAL: f64 = 1.2;

impl Diagnosis {
    /// One line for each problem found, with its remedy.
    pub fn advice(&self) -> Vec<String> {
        let mut advice = self.cpu_advice();
        advice.extend(self.driver_advice());
        advice.extend(self.cuda.cards.iter().filter_map(Card::advice));
        advice.extend(self.balance_advice());
        advice.extend(self.link_advice());
        advice.extend(self.library_advice());
        advice
    }

    fn cpu_advice(&self) -> Vec<String> {
        let (cpu, mut advice) = (&self.cpu, Vec::new());
        match (&cpu.isa, cpu.isas.first()) {
            (Err(problem), _) => advice.push(format!("The CPU cannot compute: {problem}.")),
            (Ok(used), Some(best)) if used != best => advice
                .push(format!("The CPU is held to {used}, but has {best}. Unset WARPMILL_ISA.")),
            (Ok("portable"), _) if cfg!(target_arch = "x86_64") => advice.push(
                "The CPU shows no AVX2 and FMA, so its kernels are slow. In a virtual machine, \
                 pass the host's processor through."
                    .into(),
            ),
            _ => {}
        }
        if cpu.threads > cpu.cores {
            let (threads, cores) = (cpu.threads, cpu.cores);
            advice.push(format!(
                "{threads} threads take turns on {cores} cores. Use --threads {cores}."
            ));
        }
        if cfg!(debug_assertions) {
            advice.push("This is a debug build. For speed, build with --release.".into());
        }
        advice
    }

    fn driver_advice(&self) -> Option<String> {
        let (system, installed) = (&self.system, self.system.installed_cards);
        let hidden = self.cuda.cards.len() < installed && !self.cuda.simulated;
        match (&self.cuda.version, &system.visible_devices) {
            (Ok(version), _) if *version < OLDEST_CUDA => Some(format!(
                "The driver is for CUDA {}, and warpmill needs {}. Update it.",
                cuda_version(*version),
                cuda_version(OLDEST_CUDA)
            )),
            (_, Some(list)) if hidden && system.driver_release.is_some() => Some(format!(
                "CUDA_VISIBLE_DEVICES is `{list}`, and {} of {installed} cards show. Unset it to \
                 use them all.",
                self.cuda.cards.len()
            )),
            (Ok(_), _) => None,
            (Err(_), _) if !cfg!(cuda) => {
                hidden.then(|| "To use the NVIDIA card, build with the `cuda` feature.".into())
            }
            (Err(_), _) if system.driver_release.is_some() => Some(
                "NVIDIA's kernel module is loaded, but CUDA does not start. Install the libcuda of \
                 the same release, and reboot after an update. In a container, pass the GPUs in."
                    .into(),
            ),
            (Err(_), _) if hidden => {
                Some("There is an NVIDIA card, but no driver. Install NVIDIA's driver.".into())
            }
            (Err(_), _) => Some(
                "No NVIDIA card was found, so work runs on the CPU. To try the GPU code without \
                 one, use --simulate."
                    .into(),
            ),
        }
    }

    fn working_cards(&self) -> impl Iterator<Item = &Card> {
        self.cuda.cards.iter().filter(|card| card.problem.is_none())
    }

    fn balance_advice(&self) -> Option<String> {
        let by_speed = |a: &&Card, b: &&Card| a.peak_gflops.total_cmp(&b.peak_gflops);
        let (slow, fast) =
            (self.working_cards().min_by(by_speed)?, self.working_cards().max_by(by_speed)?);
        let (ratio, slow, fast) = (fast.peak_gflops / slow.peak_gflops, slow.ordinal, fast.ordinal);
        (ratio > UNEQUAL).then(|| {
            format!(
                "GPU {fast} has {ratio:.1} times the peak arithmetic of GPU {slow}, and with equal \
                 shares it waits for it. Train with --shares auto, or with --gpu {fast} alone."
            )
        })
    }

    fn link_advice(&self) -> Vec<String> {
        let those = |test: fn(Option<&Link>) -> bool, advice: &str| {
            let links = self.cuda.links.iter().filter(|pair| test(pair.link.as_ref().ok()));
            let links = listed(links.map(|pair| format!("{} to {}", pair.from, pair.to)));
            (!links.is_empty()).then(|| format!("Copies from GPU {links} {advice}"))
        };
        let corrupt = those(
            |link| matches!(link, None | Some(Link::Corrupt)),
            "fail or arrive corrupted. warpmill goes round a corrupt link, but other programs \
             may not. Turn off the IOMMU or PCIe ACS, or update the driver.",
        );
        let slow = those(
            |link| link == Some(&Link::Indirect),
            "go through host memory. Raise the batch size, so that they take less of each step.",
        );
        corrupt.into_iter().chain(slow).collect()
    }

    fn library_advice(&self) -> Vec<String> {
        let (cublas, nccl, mut advice) = (&self.cuda.cublas, &self.cuda.nccl, Vec::new());
        if cublas.problem.is_some() {
            advice.push(
                "Without cuBLAS, only warpmill's own matrix products run. To have both, install \
                 it or set WARPMILL_CUBLAS to its file."
                    .into(),
            );
        }
        if nccl.problem.is_some() && self.working_cards().count() > 1 {
            advice.push(
                "Without NCCL, cards exchange gradients by plain copies. To use it, install it \
                 or set WARPMILL_NCCL to its file."
                    .into(),
            );
        }
        let libraries = self.cuda.libraries().into_iter();
        advice.extend(libraries.filter_map(|(name, library)| library.rivalry(name)));
        advice
    }
}

impl Card {
    fn advice(&self) -> Option<String> {
        let ordinal = self.ordinal;
        match (&self.problem, self.free_bytes) {
            (Some(problem), _) => {
                Some(format!("GPU {ordinal} cannot be used: {problem}. Leave it out of --gpu."))
            }
            (None, Some(free)) if free < self.total_bytes / 2 => Some(format!(
                "GPU {ordinal} has only {} of {} free. Whatever holds the rest may also slow it \
                 down; nvidia-smi lists the programs.",
                gibibytes(free),
                gibibytes(self.total_bytes)
            )),
            _ => None,
        }
    }
}

impl Library {
    fn rivalry(&self, name: &str) -> Option<String> {
        let files = self.copies.iter().filter(|copy| copy.path.is_some());
        let mut versions: Vec<_> = files.map(|copy| &copy.version).collect();
        versions.sort();
        versions.dedup();
        (versions.len() > 1).then(|| {
            format!(
                "There are several versions of {name} ({}), so programs and machines may each get \
                 a different one. Set WARPMILL_{} to the file that you mean.",
                listed(versions),
                name.to_uppercase()
            )
        })
    }
}

#[cfg(all(test, cuda))]
mod tests {
    use super::super::{Cuda, System};
    use super::*;
    use crate::Device;

    #[test]
    fn a_driver_that_does_not_work_is_told_from_one_that_is_not_needed() {
        let advice =
            |version: Option<u32>, installed_cards, loaded: bool, visible: Option<&str>| {
                let version = version.ok_or_else(String::new);
                let cuda = Cuda { version, ..Cuda::without_driver(String::new()) };
                let system = System {
                    installed_cards,
                    driver_release: loaded.then(|| "575.57.08".into()),
                    visible_devices: visible.map(Into::into),
                    processor: None,
                };
                let diagnosis = Diagnosis { system, ..Diagnosis::with(&Device::cpu(), cuda) };
                diagnosis.driver_advice().unwrap_or_default()
            };
        assert!(advice(None, 0, false, None).contains("No NVIDIA card"));
        assert!(advice(None, 1, false, Some("0")).contains("Install NVIDIA's driver"));
        assert!(advice(None, 1, true, None).contains("reboot"));
        assert!(advice(None, 2, true, Some("")).contains("0 of 2 cards show"));
        assert!(advice(Some(10_020), 1, true, None).contains("CUDA 10.2"));
        assert_eq!(advice(Some(12_090), 1, true, None), "");
    }
}
