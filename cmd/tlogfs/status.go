package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"golang.org/x/sync/errgroup"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/client"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
)

// statusTimeout is how long status waits for a quorum before it says what it can without one.
const statusTimeout = 5 * time.Second

type statusCommand struct {
	Path string `arg:"" optional:"" help:"A log to describe in full. By default, or for a directory: the nodes, and the logs below it."`
	JSON bool   `help:"Print one JSON object."`
	remote
}

// logReport is a log's status attribute, and its path.
type logReport struct {
	jsonPath
	engine.Status
	// Stale says that the log had no quorum, and that the little there is comes from one node's memory.
	Stale bool `json:"stale,omitempty"`
}

type overview struct {
	Cluster    string        `json:"cluster"`
	Node       string        `json:"node"`
	Version    uint32        `json:"version"`
	Quorum     bool          `json:"quorum"`
	FreeBytes  uint64        `json:"free-bytes"`
	TotalBytes uint64        `json:"total-bytes"`
	Nodes      []engine.Node `json:"nodes"`
	Logs       []*logReport  `json:"logs"`
	Incidents  []string      `json:"incidents,omitempty"`
}

var errNoQuorum = errcode.Unavailable.New("no quorum has answered")

// briefly gives up on a quorum sooner than other commands do.
func briefly[T any](ctx context.Context, ask func(context.Context) (T, error)) (T, error) {
	brief, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	answer, err := ask(brief)
	if ctx.Err() == nil && errors.Is(err, errcode.Interrupted) {
		err = errNoQuorum
	}
	return answer, err
}

func (c *statusCommand) Run(ctx context.Context) error {
	if path := cmp.Or(c.Path, "."); c.Node.onlyMountReaches(path) {
		return about(path, c.printFromMount(path))
	}
	return c.withFile(ctx, cmp.Or(c.Path, "."), func(node *client.Client, file client.File) error {
		if c.Path == "" {
			file = topFor(ctx, node, file)
		}
		info, err := briefly(ctx, file.Stat)
		if errors.Is(err, errcode.Unavailable) {
			if info, _ = briefly(ctx, file.StatLocal); info != nil && info.GetKind() == client.Log {
				return errors.Join(err, c.printLog(staleReport(c.Path, info, err)))
			}
			if info != nil || c.Path == "" { // Without a quorum, a node tells a certificate's holder nothing about files.
				return c.printOverview(ctx, node, nil)
			}
		}
		if err != nil {
			return err
		}
		if info.GetKind() == client.Directory {
			return c.printOverview(ctx, node, info)
		}
		report, err := fetchReport(ctx, node.ID(info.Id), c.Path)
		if err != nil {
			return err
		}
		return c.printLog(report)
	})
}

// topFor returns the subtree to which the client is confined, or else the usual directory.
func topFor(ctx context.Context, node *client.Client, usual client.File) client.File {
	if cluster, err := node.Cluster(ctx); err == nil && cluster.Subtree != "" {
		return node.Path(cluster.Subtree)
	}
	return usual
}

func fetchReport(ctx context.Context, log client.File, path string) (*logReport, error) {
	encoded, err := briefly(ctx, func(ctx context.Context) (string, error) { return log.GetXattr(ctx, meta.ControlPrefix+"status") })
	if err != nil {
		return nil, err
	}
	report := &logReport{jsonPath: newJSONPath(path)}
	return report, json.Unmarshal([]byte(encoded), &report.Status)
}

func staleReport(path string, known *client.Info, why error) *logReport {
	return &logReport{newJSONPath(path), engine.Status{
		ID: engine.ID(known.Id), State: cmp.Or(known.State, "unknown"), First: known.First, Next: known.Next,
		BaseOffset: known.BaseOffset, Size: known.Size, Error: why.Error(),
	}, true}
}

// reportAll describes the logs below a directory. Those that do not answer are there too, with the reason.
func reportAll(ctx context.Context, node *client.Client, dir uint64) ([]*logReport, error) {
	reports := []*logReport{}
	var asking errgroup.Group
	asking.SetLimit(256)
	err := walk(ctx, node, dir, "", walkOptions{recursive: true}, func(path string, file *client.Info) {
		if file.GetKind() != client.Log {
			return
		}
		place := &logReport{}
		reports = append(reports, place)
		asking.Go(func() error {
			log := node.ID(file.Id)
			if report, err := fetchReport(ctx, log, path); err == nil {
				*place = *report
			} else if !errors.Is(err, errcode.Deleted) {
				known, _ := log.StatLocal(ctx)
				*place = *staleReport(path, cmp.Or(known, file), err)
			}
			return nil
		})
	})
	err = cmp.Or(asking.Wait(), err, ctx.Err())
	return slices.DeleteFunc(reports, func(r *logReport) bool { return r.ID == 0 }), err
}

// printOverview takes a nil directory if there is no quorum to list it with.
func (c *statusCommand) printOverview(ctx context.Context, node *client.Client, dir *client.Info) (failures error) {
	cluster, err := node.Cluster(ctx)
	if err != nil {
		return err
	}
	o := overview{cluster.Cluster, cluster.Node, max(cluster.Version, 1), dir != nil, cluster.FreeBytes, cluster.TotalBytes, nodesOf(cluster), nil, cluster.Incidents}
	if o.Quorum {
		o.Logs, failures = reportAll(ctx, node, dir.Id)
	}
	if c.JSON {
		return errors.Join(failures, printJSON(o))
	}
	fmt.Printf("Cluster %s as %s sees it, which has %s free of %s\n\n", o.Cluster, shown(o.Node), humanize.IBytes(o.FreeBytes), humanize.IBytes(o.TotalBytes))
	if err := printNodes(cluster); err != nil {
		return err
	}
	fmt.Println()
	for _, incident := range o.Incidents {
		fmt.Printf("WARNING %s\n\n", shown(incident))
	}
	if !o.Quorum {
		fmt.Println("There is no quorum: more than half of the catalogue's voters must be up. Until then only local reads work.")
		return nil
	}
	return errors.Join(failures, printLogs(o.Logs))
}

func printLogs(logs []*logReport) error {
	rows := newTable("LOG", "STATE", "RECORDS", "SIZE", "LEADER", "REPLICAS", "NOTE")
	for _, r := range logs {
		up := len(slices.DeleteFunc(slices.Clone(r.Replicas), func(replica engine.ReplicaStatus) bool { return !replica.Up }))
		rows.row(r.Path, r.State, r.Next-r.First, humanize.IBytes(r.Size), cmp.Or(r.Leader, "-"), fmt.Sprintf("%d/%d up", up, len(r.Replicas)), r.note())
	}
	return rows.Flush()
}

// note is the one thing about a log that most needs attention.
func (r *logReport) note() string {
	if r.Stale || r.Archive != nil && r.Archive.State == "running" && r.Archive.Error != "" {
		return r.Error
	}
	if len(r.Pointers) == 0 {
		return ""
	}
	slowest := slices.MaxFunc(r.Pointers, func(a, b engine.PointerStatus) int { return cmp.Compare(a.Lag, b.Lag) })
	return "pointer " + describePointer(slowest)
}

func describePointer(p engine.PointerStatus) string {
	text := fmt.Sprintf("%s at %d: lag %d, holds %s", p.Name, p.Record, p.Lag, humanize.IBytes(p.HeldBytes))
	if p.Overtaken {
		text += ", overtaken by retain.max-bytes"
	}
	return text
}

func describeCopy(c engine.CopyStatus) string {
	text := fmt.Sprintf("%s, %s of %s, to %s", c.State, humanize.IBytes(c.CopiedBytes), humanize.IBytes(c.TotalBytes), cmp.Or(c.URL, c.Destination))
	if c.Error != "" {
		text += ": " + c.Error
	}
	return text
}

func (c *statusCommand) printLog(r *logReport) error {
	if c.JSON {
		return printJSON(r)
	}
	rows := newTable()
	row := func(name, value string) {
		if value != "" {
			rows.row(name, value)
		}
	}
	row("path", r.Path)
	if r.Stale {
		row("stale", "this is what one node last knew")
	}
	row("state", r.State)
	row("closed by", r.CloseReason)
	row("records", fmt.Sprintf("%d (first %d, next %d)", r.Next-r.First, r.First, r.Next))
	row("size", fmt.Sprintf("%s (base offset %d)", humanize.IBytes(r.Size), r.BaseOffset))
	if !r.Stale {
		row("disk", fmt.Sprintf("%s in %s", humanize.IBytes(uint64(r.DiskBytes)), english.Plural(r.Segments, "segment", "")))
	}
	for _, replica := range r.Replicas {
		health := map[bool]string{true: "up", false: "down"}[replica.Up]
		row("replica", fmt.Sprintf("%s: %s, %s, lag %d", replica.Node, replica.Role, health, replica.Lag))
	}
	var settings []string
	for _, name := range slices.Sorted(maps.Keys(r.Settings)) {
		settings = append(settings, name+"="+r.Settings[name])
	}
	row("settings", strings.Join(settings, " "))
	for _, pointer := range r.Pointers {
		row("pointer", describePointer(pointer))
	}
	if r.Readers != nil {
		row("readers", fmt.Sprintf("%d, the slowest at record %d", r.Readers.Count, r.Readers.Slowest))
		for _, holder := range r.Readers.Holding {
			row("reader", fmt.Sprintf("on %s, pid %d, uid %d, at record %d", holder.Host, holder.PID, holder.UID, holder.Record))
		}
	}
	if r.Archive != nil {
		row("archive", describeCopy(*r.Archive))
	}
	row("digest", r.Digest)
	row("seal", r.Seal)
	for _, export := range r.Exports {
		row("export", describeCopy(export))
	}
	row("series", describeSeries(r.Series))
	row("error", r.Error)
	if err := rows.Flush(); err != nil {
		return err
	}
	return printParts(r.Series)
}
