//! The files that a process runs code from, noted while it is still there. Costs a walk over its mappings, once, and
//! again when it loads more.

use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use retry_ebpf::hash::mix;
use retry_ebpf::samples::{self, GRANULES, IMAGES, Image, MOST_MAPPINGS, Mapping};

use crate::areas::{self, Search};
use crate::kernel::{self, Address, Slots, Step, current_task, offset, opaque, repeat};
use crate::processes;

const MOST_STEPS: u32 = 16 * 1024;
const EXECUTABLE: u64 = 4;
const GRANULE_BITS: u32 = 18;
const COMPONENT_ROOM: usize = 256;
/// How the names of their files start.
const LIBRARY_OF_PYTHON: u64 = u64::from_le_bytes(*b"libpytho");
const PROGRAM_OF_PYTHON: u64 = u64::from_le_bytes(*b"\0\0python");

#[map]
static SITE_IMAGES: Array<Image> = Array::with_max_entries(IMAGES, 0);
/// By the hash that an id is made from.
static IDS: Slots<u64, 1024> = Slots::new(0);
static NEXT: Slots<u32, 1> = Slots::new(0);
/// By their place in the table: the ids of the images that have a file of Python's.
static WITH_PYTHON: Slots<u64, { IMAGES as usize }> = Slots::new(0);

/// A walk's place. It is kept in a map, where the verifier does not follow its values.
#[repr(C)]
pub struct Survey {
    pub search: Search,
    /// The name that is to be written next, or zero between two files.
    dentry: Address,
    mount_root: Address,
    process_root: Address,
    /// The granules of the latest file that are still to be marked.
    granules: [u64; 2],
    program: Address,
    names_len: u32,
    has_python: u32,
}

#[inline(always)]
pub fn has_python(image: &Image) -> bool {
    *WITH_PYTHON.slot(image.id) == image.id
}

#[inline(always)]
pub fn holds_code(image: &Image, address: u64) -> bool {
    let granule = address >> GRANULE_BITS;
    granule != 0 && u64::from(image.granules[opaque(granule as usize) % GRANULES]) == granule
}

#[inline(always)]
fn entry(id: u64) -> Option<&'static mut Image> {
    // SAFETY: an array's memory outlives any program run, and a reader can tell an entry that is torn.
    SITE_IMAGES.get_ptr_mut(samples::index(id, IMAGES)).map(|image| unsafe { &mut *image })
}

#[inline(always)]
pub fn of_current_task(survey: &mut Survey) -> Option<&'static mut Image> {
    let task = current_task().address();
    let memory = task.follow(offset!(task_mm));
    let born = task.follow(offset!(task_group_leader)).get(offset!(task_start_time));
    let code = mix(mix(1, memory.get(offset!(mm_start_code))), memory.get(offset!(mm_exec_vm)));
    let hash = mix(mix(code, born), memory.0);
    let known = *IDS.slot(hash);
    if known == samples::id(hash, known as u32, IMAGES)
        && let Some(image) = entry(known).filter(|image| image.id == known)
    {
        return Some(image);
    }
    let next = NEXT.slot(0);
    *next = next.wrapping_add(1);
    let id = samples::id(hash, *next, IMAGES);
    let image = entry(id)?;
    survey.has_python = 0;
    describe(image, survey);
    *WITH_PYTHON.slot(id) = if survey.has_python == 0 { 0 } else { id };
    (image.id_again, image.id, *IDS.slot(hash)) = (id, id, id);
    Some(image)
}

#[inline(never)]
fn describe(image: &mut Image, survey: &mut Survey) {
    // SAFETY: an image is all integers.
    unsafe { kernel::clear(image) };
    let task = current_task();
    image.shown_pid = processes::shown_pid(task.follow(offset!(task_group_leader)));
    let task = task.address();
    let (memory, pid) = (task.follow(offset!(task_mm)), task.follow(offset!(task_group_leader)));
    let pid = pid.follow(offset!(task_thread_pid));
    let level = pid.get::<u32>(offset!(pid_level)) as usize;
    image.own_pid = pid.get(offset!(pid_numbers) + level * offset!(upid_size) + offset!(upid_nr));
    image.mount_namespace =
        task.follow(offset!(task_nsproxy)).follow(offset!(nsproxy_mnt_ns)).get(offset!(mnt_namespace_inum));
    let start: u64 = memory.get(offset!(mm_arg_start));
    let len = memory.get::<u64>(offset!(mm_arg_end)).wrapping_sub(start);
    let len = opaque(len as usize).min(image.arguments.len());
    // SAFETY: the length is within the buffer's.
    unsafe { helper::bpf_probe_read_user(image.arguments.as_mut_ptr().cast(), len as u32, start as *const _) };

    survey.process_root = task.follow(offset!(task_fs)).at(offset!(fs_root)).follow(offset!(path_dentry));
    (survey.dentry, survey.program, survey.granules, survey.names_len) = (Address(0), Address(0), [0; 2], 0);
    survey.search.begin(memory, memory.get(offset!(mm_start_code)));
    repeat(MOST_STEPS, &mut Walk { image, survey });
}

struct Walk<'a> {
    image: &'a mut Image,
    survey: &'a mut Survey,
}

impl Step for Walk<'_> {
    /// The program comes first, and then all else from the top down, where the libraries that were loaded first lie.
    #[inline(always)]
    fn step(&mut self, _: usize) -> bool {
        let survey = &mut *self.survey;
        if survey.dentry.0 != 0 {
            return self.write_name();
        }
        if let [next, end] = survey.granules
            && next < end
        {
            self.image.granules[opaque(next as usize) % GRANULES] = next as u32;
            survey.granules[0] = next + 1;
            return true;
        }
        if survey.search.address == 0 {
            return false;
        }
        if !areas::descend(&mut survey.search) {
            return true;
        }
        let (area, is_program) = (survey.search.node, survey.program.0 == 0);
        survey.search.restart(if is_program { u64::MAX } else { survey.search.lowest.saturating_sub(1) });
        if is_program {
            survey.program = area;
        } else if area == survey.program || area.0 == 0 {
            return true;
        }
        self.add(area) && self.survey.program.0 != 0
    }
}

impl Walk<'_> {
    #[inline(always)]
    fn add(&mut self, area: Address) -> bool {
        if area.get::<u64>(offset!(area_flags)) & EXECUTABLE == 0 {
            return true;
        }
        let file = area.follow(offset!(area_file));
        if file.0 == 0 {
            return true;
        }
        let Some(mapping) = self.image.mappings.get_mut(opaque(self.image.count as usize)) else { return false };
        let (survey, path) = (&mut *self.survey, file.at(offset!(file_path)));
        survey.dentry = path.follow(offset!(path_dentry));
        survey.mount_root = path.follow(offset!(path_mnt)).follow(offset!(vfsmount_root));
        // The file's own inode may be of a layer below the path's.
        let inode = survey.dentry.follow(offset!(dentry_inode));
        mapping.start = area.get(offset!(area_start));
        mapping.end = area.get(offset!(area_end));
        mapping.first_page = area.get(offset!(area_first_page));
        mapping.inode = inode.get(offset!(inode_ino));
        mapping.device = inode.follow(offset!(inode_sb)).get(offset!(super_block_device));
        mapping.names_at = survey.names_len;
        let first = mapping.start >> GRANULE_BITS;
        survey.granules = [first, (mapping.end.div_ceil(1 << GRANULE_BITS)).min(first + GRANULES as u64)];
        self.image.count += 1;
        true
    }

    #[inline(always)]
    fn write_name(&mut self) -> bool {
        let survey = &mut *self.survey;
        let mapping: &mut Mapping = &mut self.image.mappings[opaque(self.image.count as usize - 1) % MOST_MAPPINGS];
        let (dentry, parent) = (survey.dentry, survey.dentry.follow(offset!(dentry_parent)));
        if mapping.seen_len == 0 && (dentry == survey.mount_root || dentry == survey.process_root || dentry == parent) {
            mapping.seen_len = mapping.names_len;
        }
        if dentry == parent {
            survey.dentry = Address(0);
            return true;
        }
        let room = self.image.names.get_mut(opaque(survey.names_len as usize)..);
        let Some(room) = room.and_then(<[u8]>::first_chunk_mut::<COMPONENT_ROOM>) else { return false };
        let name = dentry.follow(offset!(dentry_name)).pointer();
        // SAFETY: the length is the buffer's.
        let written =
            unsafe { helper::bpf_probe_read_kernel_str(room.as_mut_ptr().cast(), COMPONENT_ROOM as u32, name) };
        if mapping.names_len == 0 {
            let name = Address(name as u64).get::<u64>(0);
            survey.has_python |= u32::from(name == LIBRARY_OF_PYTHON || name << 16 == PROGRAM_OF_PYTHON);
        }
        (survey.dentry, survey.names_len) = (parent, survey.names_len.wrapping_add(written as u32));
        mapping.names_len = mapping.names_len.wrapping_add(written as u32);
        written > 0
    }
}
