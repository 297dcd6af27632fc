package restore

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/backup"
	"github.com/tlogfs/tlogfs/engine/client"
	"github.com/tlogfs/tlogfs/engine/errcode"
)

// A tree is restored in three stages, each of which can be interrupted and repeated:
//
//  1. The directories and symlinks are made, and so is a work directory, which shows that a restore is under way.
//  2. Each log is filled in the work directory, and gets its name once it is whole.
//  3. The logs get their settings, and the directories their attributes. Settings come last because they trim, rotate and expire.

const (
	seriesInFlight = 8
	cacheBytes     = 128 << 20
	// filledAttr is set on the work directory when the second stage is over. From then on a missing log has expired.
	// Its value says whether the top directory had files of its own then, before rotation could add any.
	filledAttr         = "user.filled"
	alone, amongOthers = "alone", "among-others"
)

// TreeOptions say how a tree is restored.
type TreeOptions struct {
	// NoSettings leaves all settings at their defaults, so that nothing is trimmed or expires, and archives nothing.
	NoSettings bool
	Progress   Progress
}

// Report says where a restored tree differs from its snapshot, although it has every record.
type Report struct {
	// Notes are about what has been adapted to the cluster or the user.
	Notes []string
	// Refusals are the settings and pointers that the cluster did not accept.
	Refusals []error
}

type tree struct {
	TreeOptions
	from     backup.Backup
	snapshot *backup.Snapshot
	node     *client.Client
	dir      string
	workName string
	cache    *archive.Cache

	mu     sync.Mutex
	report Report
}

// Tree restores a snapshot into a directory, which it makes if need be. It replaces nothing, and refuses to begin if the
// directory has one of the snapshot's names. If it fails or is interrupted, the same call carries on where it stopped.
func Tree(ctx context.Context, from backup.Backup, s *backup.Snapshot, node *client.Client, dir string, options TreeOptions) (Report, error) {
	identity := sha256.Sum256(fmt.Appendf(nil, "%s %d", s.Cluster, s.Time.UnixNano()))
	t := &tree{
		TreeOptions: options, from: from, snapshot: s, node: node, dir: strings.TrimRight(dir, "/"),
		workName: fmt.Sprintf("%s%d-%x", partialPrefix, s.Number, identity[:6]), cache: archive.NewCache(cacheBytes),
	}
	if t.Progress == nil {
		t.Progress = func(uint64) {}
	}
	if err := t.begin(ctx); err != nil {
		return Report{}, err
	}
	if err := t.run(ctx); err != nil {
		return t.report, fmt.Errorf("%w\nthe restore of snapshot %d is unfinished; run it again to carry on", err, s.Number)
	}
	return t.report, nil
}

// path returns where a file of the snapshot goes. The directory's own path is not cleaned, because it may lead through symlinks.
func (t *tree) path(name backup.Text) string { return t.dir + "/" + string(name) }

func (t *tree) file(f *backup.File) client.File { return t.node.Path(t.path(f.Path)) }
func (t *tree) workPath(name string) string     { return t.dir + "/" + path.Join(t.workName, name) }

// note adds a note to the report, once.
func (t *tree) note(format string, args ...any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if note := fmt.Sprintf(format, args...); !slices.Contains(t.report.Notes, note) {
		t.report.Notes = append(t.report.Notes, note)
	}
}

// tolerate reports a refusal and returns nil, because a second try would meet it again. It returns any other error.
func (t *tree) tolerate(f *backup.File, what string, err error) error {
	if !refused(err) {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.report.Refusals = append(t.report.Refusals, fmt.Errorf("%q: %s is not restored: %w", f.Path, what, err))
	return nil
}

func refused(err error) bool {
	return slices.ContainsFunc([]error{errcode.Denied, errcode.NotPermitted, errcode.Invalid, errcode.NotFound, errcode.Trimmed}, func(code error) bool {
		return errors.Is(err, code)
	})
}

func except(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}

// begin makes the directory and the work directory, unless this restore has begun before.
func (t *tree) begin(ctx context.Context) error {
	cluster, err := t.node.Cluster(ctx)
	if err != nil {
		return err
	}
	if cluster.Version < 2 {
		return errcode.Unsupported.New("restoring a tree needs cluster version 2; upgrade every node")
	}
	entries, err := t.node.Path(t.path(backup.Top)).ListNames(ctx)
	if errors.Is(err, errcode.NotFound) {
		_, err = t.node.Path(t.dir).Mkdir(ctx, 0o700)
	}
	if err != nil || slices.ContainsFunc(entries, func(e *client.Info) bool { return e.Name == t.workName }) {
		return err
	}
	if taken, _ := t.sortOut(entries); len(taken) > 0 {
		return errcode.Exists.New("%d of the names to restore exist already, such as %q; restore into another directory%s", len(taken), taken[0], otherRestore(entries))
	}
	_, err = t.node.Path(t.workPath("")).Mkdir(ctx, 0o700)
	return err
}

// sortOut splits the entries of the top directory into those whose names the snapshot has, and the others.
func (t *tree) sortOut(entries []*client.Info) (restored, others []string) {
	names := map[string]bool{}
	for i := range t.snapshot.Files {
		names[string(t.snapshot.Files[i].Path)] = true
	}
	for _, entry := range entries {
		if names[entry.Name] {
			restored = append(restored, entry.Name)
		} else if entry.Name != t.workName {
			others = append(others, entry.Name)
		}
	}
	return restored, others
}

func otherRestore(entries []*client.Info) string {
	for _, entry := range entries {
		var number uint64
		if _, err := fmt.Sscanf(entry.Name, partialPrefix+"%d-", &number); err == nil {
			return fmt.Sprintf(", or finish the restore of snapshot %d that has begun in this one", number)
		}
	}
	return ""
}

func (t *tree) run(ctx context.Context) error {
	work := t.node.Path(t.workPath(""))
	filled, err := work.GetXattr(ctx, filledAttr)
	if errors.Is(err, errcode.NoAttribute) {
		filled, err = t.fillAll(ctx, work)
	}
	if err != nil {
		return err
	}
	if err := each(ctx, t.series(), t.restoreLogSettings); err != nil {
		return err
	}
	// A directory comes after all that is in it, so that its owner cannot reach anything that is unfinished.
	for i := len(t.snapshot.Files) - 1; i > 0; i-- {
		if f := &t.snapshot.Files[i]; f.Kind == backup.KindDirectory {
			if err := about(f, t.finishDirectory(ctx, f, nil)); err != nil {
				return err
			}
		}
	}
	if filled == amongOthers {
		t.note("the directory holds other files, and so keeps its own mode, owner and settings")
		return work.Rmdir(ctx)
	}
	return t.finishDirectory(ctx, &t.snapshot.Files[0], work.Rmdir)
}

// fillAll takes the first two stages, and returns the value that it has given filledAttr.
func (t *tree) fillAll(ctx context.Context, work client.File) (filled string, err error) {
	if err := t.makeNames(ctx); err != nil {
		return "", err
	}
	if err := each(ctx, t.series(), t.restoreSeries); err != nil {
		return "", err
	}
	entries, err := t.file(&t.snapshot.Files[0]).ListNames(ctx)
	if err != nil {
		return "", err
	}
	filled = alone
	if _, others := t.sortOut(entries); len(others) > 0 {
		filled = amongOthers
	}
	return filled, work.SetXattr(ctx, filledAttr, filled)
}

func each[T any](ctx context.Context, items []T, do func(context.Context, T) error) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(seriesInFlight)
	for i := 0; i < len(items) && groupCtx.Err() == nil; i++ {
		group.Go(func() error { return do(groupCtx, items[i]) })
	}
	return cmp.Or(group.Wait(), ctx.Err())
}

func about(f *backup.File, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%q: %w", f.Path, err)
}

// series returns the logs of each series, oldest first. A log that was never rotated is a series of one.
func (t *tree) series() (all [][]*backup.File) {
	places := map[uint64]int{}
	for i := range t.snapshot.Files {
		f := &t.snapshot.Files[i]
		if f.Log == nil {
			continue
		}
		if _, seen := places[f.Log.Series]; !seen {
			places[f.Log.Series] = len(all)
			all = append(all, nil)
		}
		all[places[f.Log.Series]] = append(all[places[f.Log.Series]], f)
	}
	for _, logs := range all {
		slices.SortFunc(logs, func(a, b *backup.File) int { return cmp.Compare(a.Log.ID, b.Log.ID) })
	}
	return all
}

// makeNames makes the directories and symlinks. A name such as a@json cannot be made while there is a log a, whose
// view it would hide. So longer names come first, and a symlink holds such a name until its log replaces it.
func (t *tree) makeNames(ctx context.Context) error {
	if err := t.setSettings(ctx, &t.snapshot.Files[0], t.node.Path(t.workPath("")), nil); err != nil {
		return err
	}
	var early []*backup.File
	for i := 1; i < len(t.snapshot.Files); i++ {
		if f := &t.snapshot.Files[i]; f.Log == nil || strings.Contains(path.Base(string(f.Path)), "@") {
			early = append(early, f)
		}
	}
	depth := func(f *backup.File) int { return strings.Count(string(f.Path), "/") }
	slices.SortStableFunc(early, func(a, b *backup.File) int { return cmp.Or(depth(a)-depth(b), len(b.Path)-len(a.Path)) })
	for _, f := range early {
		if err := t.makeName(ctx, f); err != nil {
			return about(f, err)
		}
	}
	return nil
}

func (t *tree) makeName(ctx context.Context, f *backup.File) (err error) {
	var info *client.Info
	target := cmp.Or(string(f.Target), t.workName)
	if f.Kind == backup.KindDirectory {
		info, err = t.file(f).Mkdir(ctx, 0o700)
	} else {
		info, err = t.file(f).Symlink(ctx, target)
	}
	if errors.Is(err, errcode.Exists) {
		info, err = t.file(f).Lstat(ctx)
	}
	switch {
	case err != nil || f.Log != nil:
		return err
	case f.Kind == backup.KindDirectory && info.GetKind() == client.Directory:
		return nil
	case f.Kind == backup.KindSymlink && info.Target == target:
		return t.setOwnerModeAndTimes(ctx, f, t.node.ID(info.Id), f.Mode)
	}
	return errTaken
}

var errTaken = errcode.Exists.New("another file has taken the name since the restore began; move it away")
