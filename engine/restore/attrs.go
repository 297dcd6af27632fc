package restore

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tlogfs/tlogfs/engine/backup"
	"github.com/tlogfs/tlogfs/engine/client"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
)

const (
	archiveOnClose = "archive-on-close"
	protect        = "protect"
	firstRoot      = "default"
)

func setXattrs(ctx context.Context, f *backup.File, file client.File) error {
	for _, x := range f.Xattrs {
		if err := file.SetXattr(ctx, string(x.Name), string(x.Value)); err != nil {
			return err
		}
	}
	return nil
}

func (t *tree) setOwnerModeAndTimes(ctx context.Context, f *backup.File, file client.File, mode uint32) error {
	attrs := client.Attrs{UID: &f.UID, GID: &f.GID, Mode: &mode, Atime: time.Unix(0, f.Atime), Mtime: time.Unix(0, f.Mtime)}
	err := file.SetAttr(ctx, attrs)
	if errors.Is(err, errcode.NotPermitted) {
		t.note("some owners or groups are not restored, because only root may give a file away")
		attrs.UID, attrs.GID = nil, nil
		err = file.SetAttr(ctx, attrs)
	}
	return err
}

// finishDirectory gives a directory its attributes. If empty is not nil, it is called while the directory can still be written.
func (t *tree) finishDirectory(ctx context.Context, f *backup.File, empty func(context.Context) error) error {
	dir := t.file(f)
	err := t.setSettings(ctx, f, dir, f.Settings)
	if err == nil {
		err = t.tolerate(f, "an attribute", setXattrs(ctx, f, dir))
	}
	if err == nil && empty != nil {
		err = empty(ctx)
	}
	if err != nil {
		return err
	}
	return t.tolerate(f, "the mode", t.setOwnerModeAndTimes(ctx, f, dir, f.Mode))
}

func (t *tree) restoreLogSettings(ctx context.Context, logs []*backup.File) error {
	for _, f := range logs {
		if len(f.Settings) == 0 || t.NoSettings {
			continue
		}
		if err := t.setSettingsUnderName(ctx, f); err != nil && !errors.Is(err, errcode.NotFound) && !errors.Is(err, errcode.Deleted) {
			return about(f, err)
		}
	}
	return nil
}

// setSettingsUnderName goes round again if the first of a log's settings rotates it before it has the others.
func (t *tree) setSettingsUnderName(ctx context.Context, f *backup.File) error {
	for done := uint64(0); ; {
		info, err := t.file(f).Lstat(ctx)
		if err != nil || info.GetKind() != client.Log || info.Id == done {
			return err
		}
		if err := t.setSettings(ctx, f, t.node.ID(info.Id), f.Settings); err != nil || f.Log.State != meta.Open {
			return err
		}
		done = info.Id
	}
}

// setSettings gives a file the wanted settings, and the defaults for all others, whatever it has inherited.
func (t *tree) setSettings(ctx context.Context, f *backup.File, file client.File, want map[string]string) error {
	have, err := settingsOf(ctx, f, file)
	if err != nil {
		return err
	}
	return t.changeSettings(ctx, f, file, have, want)
}

func (t *tree) changeSettings(ctx context.Context, f *backup.File, file client.File, have, want map[string]string) error {
	if t.NoSettings {
		want = nil
	}
	var defaults meta.Settings
	var unprotected error
	for _, name := range settingsInOrder(f, want) {
		value, wanted := want[name]
		var err error
		switch {
		case wanted && have[name] == value, !wanted && have[name] == defaults.Get(name):
			continue
		case !wanted:
			err = file.RemoveXattr(ctx, meta.ControlPrefix+name)
		case unprotected != nil && removesRecords(f, name):
			err = unprotected
		case name == archiveOnClose:
			err = t.orFirstRoot(value, func(url string) error { return file.SetXattr(ctx, meta.ControlPrefix+name, url) })
		default:
			err = file.SetXattr(ctx, meta.ControlPrefix+name, value)
		}
		if name == protect && err != nil {
			unprotected = errcode.NotPermitted.New("without protect it would remove records early")
		}
		if name == protect && !wanted && errors.Is(err, errcode.NotPermitted) {
			t.note("the restored files keep the protect of the directory that they are in")
			unprotected = nil
		} else if err := t.tolerate(f, name, err); err != nil {
			return err
		}
	}
	return nil
}

// removesRecords reports whether a setting can remove some of a file's records as soon as it is set.
func removesRecords(f *backup.File, setting string) bool {
	if f.Log == nil {
		return false
	}
	return strings.HasPrefix(setting, "retain.") && setting != "retain.idle-reader" || setting == "expire.after" && f.Log.State != meta.Open
}

// settingsInOrder returns the names of all settings, and of any others that are wanted. Protect comes late, because it refuses
// some that it may have been set over. But it comes before those that would remove what it is to protect, and before rotation.
func settingsInOrder(f *backup.File, want map[string]string) []string {
	rank := func(name string) int {
		switch {
		case name == protect:
			return 1
		case removesRecords(f, name):
			return 2
		case strings.HasPrefix(name, "rotate."):
			return 3
		}
		return 0
	}
	names := slices.AppendSeq(meta.SettingNames(), maps.Keys(want))
	slices.SortFunc(names, func(a, b string) int { return cmp.Or(rank(a)-rank(b), cmp.Compare(a, b)) })
	return slices.Compact(names)
}

// settingsOf returns a file's settings. One that is unset is empty.
func settingsOf(ctx context.Context, f *backup.File, file client.File) (map[string]string, error) {
	if f.Log != nil {
		status, err := file.Status(ctx)
		return status.GetSettings(), err
	}
	return settingsOneByOne(ctx, file)
}

func settingsOneByOne(ctx context.Context, file client.File) (map[string]string, error) {
	settings := map[string]string{}
	for _, name := range meta.SettingNames() {
		value, err := file.GetXattr(ctx, meta.ControlPrefix+name)
		if except(err, errcode.NoAttribute) != nil {
			return nil, err
		}
		settings[name] = value
	}
	return settings, nil
}

// orFirstRoot calls use with a destination that the old cluster had, and if this cluster refuses that, with its first root.
func (t *tree) orFirstRoot(url string, use func(url string) error) error {
	refusal := use(url)
	if !refused(refusal) || url == firstRoot {
		return refusal
	}
	if err := use(firstRoot); err != nil {
		return err
	}
	t.note("archives go to this cluster's first root instead of %s: %v", url, refusal)
	return nil
}
