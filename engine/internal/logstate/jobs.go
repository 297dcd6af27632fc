package logstate

import (
	"slices"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/tlog"
)

// MaxExports bounds the exports of one log that are running, and those that are remembered.
const MaxExports = 16

// Job copies a range of records to a store: the log's archive, or an export.
type Job struct {
	ID          uint64
	Archive     bool
	Destination string // as the user gave it; the copy goes in a directory of its own below
	First, End  tlog.Position
	// FromStart, in a request, stands for the first record kept, which a trim may change while it is on its way.
	FromStart bool `cbor:",omitempty"`

	// The rest is reported by the leader that runs the job.
	URL      string
	Path     string // the log's name when the job began
	Parts    int
	Copied   tlog.Position
	Manifest []byte // its SHA-256, once the copy is complete and verified
	Error    string
	GivenUp  bool
	// Sealing is set if the job began under cluster version 2.
	Sealing *Sealing `cbor:",omitempty"`
}

// Running reports whether the job has more to do.
func (j Job) Running() bool { return j.Manifest == nil && !j.GivenUp }

// ArchiveJob returns the job that is making or has made the log's archive, or nil.
func (s *State) ArchiveJob() *Job {
	if i := slices.IndexFunc(s.Jobs, func(j Job) bool { return j.Archive }); i >= 0 {
		return &s.Jobs[i]
	}
	return nil
}

// Archived reports whether the log's archive is complete, also if the log has been deleted since.
func (s *State) Archived() bool {
	job := s.ArchiveJob()
	return job != nil && job.Manifest != nil
}

// HasRunningJob reports whether an archive or an export has more to do.
func (s *State) HasRunningJob() bool { return slices.ContainsFunc(s.Jobs, Job.Running) }

// Job returns a job that is still running, or nil.
func (s *State) Job(id uint64) *Job {
	if i := slices.IndexFunc(s.Jobs, func(j Job) bool { return j.ID == id && j.Running() }); i >= 0 {
		return &s.Jobs[i]
	}
	return nil
}

func (s *State) startJob(job Job) error {
	s.Jobs = slices.Clone(s.Jobs)
	if job.Archive || job.FromStart {
		job.First = s.First
	}
	if job.Archive {
		if old := s.ArchiveJob(); s.Phase == Archiving && old.Destination == job.Destination {
			return nil
		}
		if err := s.move(Archive); err != nil {
			return err
		}
		s.Jobs = slices.DeleteFunc(s.Jobs, func(j Job) bool { return j.Archive })
	} else if err := s.makeRoomForExport(job); err != nil {
		return err
	}
	s.LastJob++
	s.Jobs = append(s.Jobs, Job{ID: s.LastJob, Archive: job.Archive, Destination: job.Destination, First: job.First, End: s.Next})
	return nil
}

func (s *State) makeRoomForExport(job Job) error {
	exports := len(s.Jobs)
	if s.ArchiveJob() != nil {
		exports--
	}
	if err := s.CheckRecord(job.First.Record); err != nil || exports < MaxExports {
		return err
	}
	i := slices.IndexFunc(s.Jobs, func(j Job) bool { return !j.Archive && !j.Running() })
	if i < 0 {
		return errcode.TooMany.New("a log may have %d exports under way", MaxExports)
	}
	s.Jobs = slices.Delete(s.Jobs, i, i+1)
	return nil
}

func (s *State) reportJob(report Job) error {
	s.Jobs = slices.Clone(s.Jobs)
	job := s.Job(report.ID)
	if job == nil {
		return errcode.Conflict.New("the copy has been cancelled or finished")
	}
	if !job.sealedAlike(&report) {
		return errcode.Conflict.New("another leader has begun the copy")
	}
	*job = report
	if !job.Archive || job.Manifest == nil {
		return nil
	}
	if job.Sealing != nil {
		s.Digest = &Digest{First: job.First.Record, Next: job.End.Record, Sum: job.Sealing.Digest}
	}
	return s.move(FinishArchive)
}

func (s *State) cancelExports() error {
	s.Jobs = slices.Clone(s.Jobs)
	err := errcode.NoAttribute.New("no export is under way")
	for i, job := range s.Jobs {
		if job.Running() && !job.Archive {
			s.Jobs[i].GivenUp = true
			s.Jobs[i].Error = "cancelled"
			err = nil
		}
	}
	return err
}
