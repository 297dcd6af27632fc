package programs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// The cells that trim run on nodes with segments of segmentLines lines, and
// retain retainedLines.
const (
	segmentLines  = 80
	retainedLines = 320
)

// rename moves the log to a new name, and returns that path.
func (s *site) rename(at node) string {
	rotated := s.nextRotatedPath(at)
	s.step("rename", func() error { return os.Rename(s.log(at), rotated) })
	return rotated
}

func (s *site) nextRotatedPath(at node) string {
	s.rotations++
	return fmt.Sprintf("%s.%d", s.log(at), s.rotations)
}

// rotate is the mount's own rotation. On a disk it is a rename and a create.
func (s *site) rotate(at node) {
	if !s.mounted {
		s.rename(at)
		s.run("touch", s.log(at))
		return
	}
	name := filepath.Base(s.nextRotatedPath(at))
	s.step("rotate", func() error { return cluster.SetAttr(s.log(at), "rotate", name) })
}

// compression is the logrotate directives that say when a rotated file is compressed and deleted.
type compression string

const (
	compressNow     compression = "compress"
	compressDelayed compression = "compress\ndelaycompress"
)

func (s *site) logrotate(at node, when compression) {
	config := s.scratchFile("logrotate.conf", fmt.Sprintf("%q {\nrotate 10\ncreate\n%s\n}\n", s.log(at), when))
	s.run("logrotate", "--force", "--state", s.scratch("logrotate.state"), config)
}

func (s *site) remove(at node) {
	s.step("rm", func() error { return os.Remove(s.log(at)) })
}

// removeUnderWriter allows the mount to refuse, as it does while a writer has
// the log open by that name. The refusal loses no line.
func (s *site) removeUnderWriter(at node) {
	s.step("rm", func() error {
		if err := os.Remove(s.log(at)); !s.mounted || !errors.Is(err, syscall.EBUSY) {
			return err
		}
		return nil
	})
}

// set changes a setting on a mount, and does nothing on a disk.
func (s *site) set(path, name, value string) {
	if s.mounted {
		s.step("set "+name, func() error { return cluster.SetAttr(path, name, value) })
	}
}

// retain limits the logs that are made from now on.
func (s *site) retain() {
	s.set(s.dirs[local], "retain.bytes", strconv.Itoa(retainedLines*lineBytes))
}

func trimmedLines(path string) (int, error) {
	value, err := cluster.GetAttr(path, "base-offset")
	if err != nil {
		return 0, err
	}
	offset, err := strconv.Atoi(value)
	return (offset + lineBytes - 1) / lineBytes, err
}

// awaitTrim waits until a log that was given so many lines is near its limit.
func (s *site) awaitTrim(path string, lines int) {
	if !s.mounted {
		return
	}
	s.await("wait for a trim", func() error {
		trimmed, err := trimmedLines(path)
		if err == nil && lines-trimmed > retainedLines+2*segmentLines {
			return fmt.Errorf("%d of %d lines are still kept", lines-trimmed, lines)
		}
		return err
	})
}

// excuseTrimmed accepts the loss of the lines from first on that the log no longer keeps.
func (s *site) excuseTrimmed(first int) {
	if !s.mounted {
		return
	}
	s.step("read base-offset", func() error {
		trimmed, err := trimmedLines(s.log(local))
		for n := first; n < trimmed; n++ {
			s.trimmed[n] = true
		}
		return err
	})
}
