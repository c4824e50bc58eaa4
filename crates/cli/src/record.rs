//! `wavetap record`: runs a program and its descendants, and traces them.

use std::ffi::OsString;
use std::process::ExitCode;

use wavetap_capture::Existing;
use wavetap_capture::naming::Subject;
use wavetap_recorder::WhenFull;

use crate::launch::{self, Launcher};
use crate::{complain, sim, tracing};

#[derive(clap::Args)]
pub struct Args {
    /// Run the program on the virtual GPU, as `wavetap sim` does
    #[arg(long, value_enum, value_name = "GPU", num_args = 0..=1, default_missing_value = "gfx942")]
    virtual_gpu: Option<sim::Gpu>,

    #[command(flatten)]
    tracing: tracing::Args,

    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, last = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut command = launch::command(&args.command)?;
    let program = command.get_program().to_owned();
    let plan = args.tracing.plan(WhenFull::Wait)?;
    if let Some(gpu) = args.virtual_gpu {
        command.envs(sim::environment(gpu, 1)?);
    }

    let subject = Subject::to_launch(&args.command);
    let existing = match plan.has_prefix {
        true => plan.naming.existing(&subject),
        false => Existing::Keep,
    };
    let place = |subject: &Subject| plan.place(&program, subject);
    let launcher = Launcher::new()?;
    let mut ready = launcher.prepare(command, &plan.options, &subject, existing, &place)?;
    if args.virtual_gpu.is_none() {
        launch::warn_if_there_is_no_gpu(&program, "add --virtual-gpu");
    }
    if let Some(settings) = &plan.flight {
        ready.keep_last(settings)?;
    }
    let ended = ready.run()?;
    let status = ended.conclude(|recorder| plan.conclude(recorder), complain)?;
    Ok(launch::end_as(status))
}
