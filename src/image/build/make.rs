//! Makes one output file.

use std::path::Path;

use indicatif::HumanBytes;

use super::plan::{Input, Job, Method};
use super::stamp;
use crate::error::{Error, IoContext, Result};
use crate::files::{Access, StagedFile, StagingDir};
use crate::image::disk::{self, DiskFormat};
use crate::image::qemu_img::{self, Driver};
use crate::image::{Delivery, Fetcher, Source, local};
use crate::model::{ByteSize, Format};
use crate::progress::{self, Task};

/// Blocks until `output` is up to date.
pub fn make(fetcher: &Fetcher, job: &Job, output: &Path) -> Result<Source> {
    crate::interrupt::check()?;
    let task = Task::new(&job.file_name);
    let up_to_date = || stamp::current(fetcher, job, output).inspect(|_| task.note("up to date"));
    if !StagingDir::exists_beside(output)
        && let Some(source) = up_to_date()
    {
        return Ok(source);
    }
    let staging = StagingDir::beside(output)?;
    // A parallel run may have made the file while we waited for the staging folder.
    if let Some(source) = up_to_date() {
        return Ok(source);
    }
    let recipe = stamp::recipe(fetcher, job)?;
    let (source, staged) = prepare(fetcher, job, &staging, &task)?;
    if stamp::is_foreign(fetcher, output) {
        progress::warn(format_args!(
            "replacing {}, which is not as talosimg left it",
            output.display()
        ));
    }
    staged.commit(output)?;
    stamp::record(fetcher, recipe, output, &source)?;
    Ok(source)
}

/// Runs the job, and leaves its result in `staging`.
pub fn prepare(
    fetcher: &Fetcher,
    job: &Job,
    staging: &StagingDir,
    task: &Task,
) -> Result<(Source, StagedFile)> {
    let access = match &job.input {
        Input::Asset(asset) => asset.release.access(),
        Input::File(path) => local::access(path),
    };
    let converter = Converter { staging, access, task };
    let mut staged = staging.create("input", access)?;
    let source = match (&job.input, job.method) {
        (Input::Asset(asset), Method::Copy) => {
            fetcher.deliver(asset, Delivery::Copied(&staged), task)?
        }
        (Input::Asset(asset), _) => fetcher.deliver(asset, Delivery::Unpacked(&staged), task)?,
        (Input::File(path), _) => {
            let (source, format) = local::unpack(path, &staged, task)?;
            if format == DiskFormat::Qcow2 {
                qemu_img::check_qcow2(&staged.path)
                    .map_err(|error| error.context(path.display()))?;
                staged = converter.convert(&staged, Driver::QCOW2, Driver::RAW, "raw")?;
            }
            source
        }
    };
    if let Method::Convert(size) = job.method {
        size.map_or(Ok(()), |size| grow(&staged, size))?;
        staged = converter.reformat(staged, job)?;
    }
    Ok((source, staged))
}

fn grow(raw: &StagedFile, size: ByteSize) -> Result<()> {
    let current = raw.file.metadata().cannot("read", &raw.path)?.len();
    if size.bytes() < current {
        let message = format!("--size {size} is less than the disk's {}", HumanBytes(current));
        return Err(Error::input(message).hint("a disk can only grow; choose a larger size"));
    }
    qemu_img::grow_raw(&raw.path, size)
}

struct Converter<'a> {
    staging: &'a StagingDir,
    access: Access,
    task: &'a Task,
}

impl Converter<'_> {
    fn reformat(&self, raw: StagedFile, job: &Job) -> Result<StagedFile> {
        // A vmdk contains the file name that it was created with, so use the final name.
        let (format, name) = (job.format, &job.file_name);
        match Driver::writing(format) {
            Some(driver) => self.convert(&raw, Driver::RAW, driver, name),
            None if format == Format::Raw => Ok(raw),
            None => {
                let packed = self.staging.create(name, self.access)?;
                disk::pack(&raw, format, &packed, self.task).map(|()| packed)
            }
        }
    }

    fn convert(
        &self,
        disk: &StagedFile,
        from: Driver,
        to: Driver,
        name: &str,
    ) -> Result<StagedFile> {
        let converted = self.staging.create(name, self.access)?;
        qemu_img::convert((&disk.path, from), (&converted.path, to), self.task).map(|()| converted)
    }
}
