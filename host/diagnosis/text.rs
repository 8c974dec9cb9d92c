//! The report as text.

use std::fmt::{self, Display, Formatter};

use super::{Card, Diagnosis, Library, Link, Pair, cuda_version, gibibytes, listed};

fn row(f: &mut Formatter<'_>, label: &str, value: impl Display) -> fmt::Result {
    writeln!(f, "  {label:<16} {value}")
}

impl Display for Diagnosis {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { cpu, system, cuda } = self;
        writeln!(f, "CPU: {}", system.processor.as_deref().unwrap_or(std::env::consts::ARCH))?;
        let isa = cpu.isa.as_deref().unwrap_or("none");
        row(f, "vector units", format_args!("{isa} in use, of {}", listed(&cpu.isas)))?;
        row(f, "threads", format_args!("{} on {} cores", cpu.threads, cpu.cores))?;
        if cpu.free_bytes < usize::MAX {
            row(f, "memory", format_args!("{} free", gibibytes(cpu.free_bytes)))?;
        }

        match (cuda.version.clone().map(cuda_version), &system.driver_release) {
            (Ok(version), _) if cuda.simulated => writeln!(f, "Driver: simulated, CUDA {version}"),
            (Ok(version), Some(release)) => writeln!(f, "Driver: {release}, CUDA {version}"),
            (Ok(version), None) => writeln!(f, "Driver: CUDA {version}"),
            (Err(problem), _) => writeln!(f, "Driver: none ({problem})"),
        }?;
        for card in &cuda.cards {
            let simulated = if cuda.simulated { "simulated " } else { "" };
            write!(f, "GPU {}: {simulated}{}\n{card}", card.ordinal, card.name)?;
        }
        if !cuda.links.is_empty() {
            writeln!(f, "Links:")?;
            cuda.links.iter().try_for_each(|link| link.fmt(f))?;
        }
        for (name, library) in cuda.libraries() {
            write!(f, "{name}:{library}")?;
        }

        let advice = self.advice();
        write!(f, "\n{}", if advice.is_empty() { "No problems found." } else { "Advice:" })?;
        advice.iter().try_for_each(|line| write!(f, "\n- {line}"))
    }
}

impl Display for Card {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { sm, multiprocessors, core_mhz, memory_mhz, peak_gflops, peak_gb_per_s, .. } =
            self;
        row(f, "architecture", format_args!("sm_{sm}, {multiprocessors} multiprocessors"))?;
        row(f, "clocks", format_args!("{core_mhz} MHz, memory {memory_mhz} MHz"))?;
        let free = self.free_bytes.map_or("unknown".into(), gibibytes);
        row(f, "memory", format_args!("{free} free of {}", gibibytes(self.total_bytes)))?;
        row(
            f,
            "peak, by clocks",
            format_args!("{peak_gflops:.0} GFLOP/s in f32, {peak_gb_per_s:.0} GB/s"),
        )?;
        row(f, "PTX", listed(self.ptx.iter().map(|sm| format!("sm_{sm}"))))?;
        row(f, "test kernel", if self.problem.is_none() { "passed" } else { "FAILED" })
    }
}

impl Display for Pair {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let finding = match &self.link {
            Ok(Link::Direct) => "peer access, test pattern intact",
            Ok(Link::Indirect) => "through the host, test pattern intact",
            Ok(Link::Corrupt) => "test pattern CORRUPTED",
            Err(problem) => problem,
        };
        row(f, &format!("GPU {} to {}", self.from, self.to), finding)
    }
}

impl Display for Library {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.problem {
            Some(problem) => writeln!(f, " {problem}"),
            None if self.copies.is_empty() => writeln!(f, " none found"),
            None => writeln!(f),
        }?;
        self.copies.iter().try_for_each(|copy| {
            let (place, source) = (copy.path.as_deref().unwrap_or("a stand-in"), copy.source);
            let users = match copy.used_by.is_empty() {
                true => "not used".into(),
                false => format!("used for GPU {}", listed(&copy.used_by)),
            };
            row(f, &copy.version, format_args!("{place} ({source}), {users}"))
        })
    }
}
