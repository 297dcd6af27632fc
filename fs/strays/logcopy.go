package strays

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
)

const maxRecordBytes = 256 << 10

// logCopy is a log that holds the first bytes of a stray.
type logCopy struct {
	name  string
	ref   vfs.Ref
	bytes int64
}

// catchUp commits all that the stray holds now. After a failure the log is looked for and compared again, because
// a write that failed may have been appended.
func (k *Keeper) catchUp(ctx context.Context, s *stray) (err error) {
	defer func() {
		if err != nil {
			s.log = nil
		}
	}()
	stat, err := s.file.Stat()
	if err != nil {
		return err
	}
	if s.log == nil || s.log.bytes > stat.Size() {
		if s.log, err = k.placeLog(ctx, s, stat.Size()); err != nil {
			return err
		}
	}
	if s.log.bytes == stat.Size() {
		return nil
	}
	return k.appendRest(ctx, s, stat.Size())
}

// complete is for a stray that cannot change any more. It reads the whole log back, and gives it the stray's mode and time.
func (k *Keeper) complete(ctx context.Context, s *stray) error {
	if err := k.catchUp(ctx, s); err != nil {
		return err
	}
	copied := *s.log
	s.log = nil
	if err := k.catchUp(ctx, s); err != nil {
		return err
	}
	if *s.log != copied {
		return errors.New("it differs from its first copy, and has been copied again")
	}
	stat, err := s.file.Stat()
	if err != nil {
		return err
	}
	if err := k.tree.SetAttr(ctx, k.caller, s.log.ref, meta.Change{Mtime: &meta.TimeChange{UnixNano: stat.ModTime().UnixNano()}}); err != nil {
		return err
	}
	return k.giveOwnerAndMode(ctx, s.log.ref, s.entry, uint32(s.Mode)&^meta.SetIDBits)
}

// placeLog finds the log that an earlier pass or daemon began, or makes one.
func (k *Keeper) placeLog(ctx context.Context, s *stray, size int64) (*logCopy, error) {
	for attempt := 1; attempt <= maxAttempts; attempt++ {
		name := k.strayName(s.entry, attempt)
		found, made, err := k.findOrMake(ctx, s.dir, name, func() (vfs.Found, error) { return k.tree.Create(ctx, k.caller, s.dir, name, 0o600) })
		if err != nil {
			return nil, err
		}
		if found.Kind != meta.Log {
			continue
		}
		log, err := k.tree.Stat(ctx, found.Ref)
		if err != nil {
			return nil, err
		}
		if made {
			k.creator = log.UID
		}
		// Another user could have made a log of this name, to be given the stray's lines.
		foreign := log.UID != s.Uid && log.UID != k.creator
		copied := int64(log.Next.Offset)
		if foreign || copied > size || copied < size && log.State != meta.Open {
			continue
		}
		if same, err := k.holdsPrefix(ctx, found.Ref, s); err != nil {
			return nil, err
		} else if !same {
			continue
		}
		if copied == 0 && log.State == meta.Open {
			err = k.prepareLog(ctx, found.Ref, &log, s)
		}
		return &logCopy{name: name, ref: found.Ref, bytes: copied}, err
	}
	return nil, errNoName
}

// prepareLog drops the inherited settings that would change or split the bytes, and lets the stray's owner in.
func (k *Keeper) prepareLog(ctx context.Context, ref vfs.Ref, log *meta.Info, s *stray) error {
	var defaults meta.Settings
	for _, name := range meta.SettingNames() {
		if name != "framing" && !strings.HasPrefix(name, "rotate.") || log.Settings.Get(name) == defaults.Get(name) {
			continue
		}
		if err := k.tree.ChangeXattr(ctx, k.caller, ref, meta.XattrChange{Name: meta.ControlPrefix + name, Remove: true}); err != nil {
			return err
		}
	}
	return k.giveOwnerAndMode(ctx, ref, s.entry, uint32(s.Mode)&0o777|0o600)
}

// holdsPrefix reports whether all that a log keeps is the same in the stray.
func (k *Keeper) holdsPrefix(ctx context.Context, ref vfs.Ref, s *stray) (bool, error) {
	h, err := k.tree.Open(ctx, k.caller, ref, meta.Name{}, vfs.OpenFlags{Read: true})
	if errors.Is(err, errcode.Denied) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer h.Close(ctx)
	log := h.Opened()
	size := min(log.Size(), maxRecordBytes)
	inLog, inFile := make([]byte, size), make([]byte, size)
	for offset := log.First.Offset; offset < log.Next.Offset; {
		n, err := h.ReadAt(ctx, ctx, inLog[:min(size, log.Next.Offset-offset)], offset)
		if n == 0 {
			return false, errors.Join(io.ErrUnexpectedEOF, err)
		}
		if _, err := s.file.ReadAt(inFile[:n], int64(offset)); err != nil {
			return false, err
		}
		if !bytes.Equal(inLog[:n], inFile[:n]) {
			return false, nil
		}
		offset += uint64(n)
	}
	return true, nil
}

// appendRest ends each record at the end of a line where it can.
func (k *Keeper) appendRest(ctx context.Context, s *stray, size int64) (err error) {
	h, err := k.tree.Open(ctx, k.caller, s.log.ref, meta.Name{}, vfs.OpenFlags{Write: true})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, h.Close(ctx)) }()
	for s.log.bytes < size {
		record := make([]byte, min(size-s.log.bytes, maxRecordBytes))
		if _, err := s.file.ReadAt(record, s.log.bytes); err != nil {
			return err
		}
		if lineEnd := bytes.LastIndexByte(record, '\n'); lineEnd >= 0 {
			record = record[:lineEnd+1]
		}
		if err := h.Write(ctx, vfs.Write{Data: record, Offset: uint64(s.log.bytes), UID: s.Uid, Sync: true}); err != nil {
			return err
		}
		s.log.bytes += int64(len(record))
	}
	return nil
}
