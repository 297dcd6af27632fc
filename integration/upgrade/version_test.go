package upgrade

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tlogfs/tlogfs/integration/cluster"
)

// oldVersion is the only cluster version that the first release knows.
const oldVersion = 1

func (u *upgrade) runsNewBuild(n *cluster.Node) bool { return n.Binary == u.binaries[newBuild] }

// newestVersion returns the highest cluster version that a node of the new build says it knows.
// The test does not fix the number, so that it goes on passing as versions are added.
func (u *upgrade) newestVersion(n *cluster.Node) int {
	members, err := n.Members()
	cluster.Must(u.t, err)
	self := slices.IndexFunc(members, func(m cluster.Member) bool { return m.Self })
	if self < 0 || members[self].Version <= oldVersion {
		u.t.Fatalf("%s runs the new build, and lists the members as %+v", n.Name, members)
	}
	return members[self].Version
}

// checkVersionStays checks that the cluster version has not risen, and that the new nodes know who is still old.
func (u *upgrade) checkVersionStays() {
	for _, n := range u.Nodes {
		if u.runsNewBuild(n) {
			cluster.Eventually(u.t, u.listsBuilds(n))
			cluster.Must(u.t, showsClusterVersion(n, oldVersion)())
		}
	}
}

// awaitVersionRise waits until every node shows the newest cluster version. No command asks for the rise.
func (u *upgrade) awaitVersionRise() {
	for _, n := range u.Nodes {
		cluster.Eventually(u.t, showsClusterVersion(n, u.newestVersion(n)))
		cluster.Eventually(u.t, u.listsBuilds(n))
	}
}

func showsClusterVersion(n *cluster.Node, version int) func() error {
	return func() error {
		table, err := n.CLI("node", "ls")
		if err == nil && !strings.HasSuffix(table, fmt.Sprintf("\ncluster version %d\n", version)) {
			return fmt.Errorf("%s does not show cluster version %d:\n%s", n.Name, version, table)
		}
		return err
	}
}

// listsBuilds returns a condition: that a node of the new build shows each member's version, as JSON and in its table.
func (u *upgrade) listsBuilds(via *cluster.Node) func() error {
	newest := u.newestVersion(via)
	return func() error {
		members, err := via.Members()
		if err != nil {
			return err
		}
		column, err := versionColumn(via)
		if err != nil {
			return err
		}
		for _, m := range members {
			want := oldVersion
			if u.runsNewBuild(u.Node(m.Name)) {
				want = newest
			}
			// The old build does not tell its name.
			if m.Version != want || column[m.Name] != strconv.Itoa(want) || want == newest && m.Build == "" {
				return fmt.Errorf("%s lists %+v with %q under VERSION, want version %d", via.Name, m, column[m.Name], want)
			}
		}
		return nil
	}
}

// versionColumn returns the VERSION column of `tlogfs node ls`, by node.
func versionColumn(via *cluster.Node) (map[string]string, error) {
	table, err := via.CLI("node", "ls")
	if err != nil {
		return nil, err
	}
	heading, rows, _ := strings.Cut(table, "\n")
	index := slices.Index(strings.Fields(heading), "VERSION")
	if index < 0 {
		return nil, fmt.Errorf("there is no VERSION column in:\n%s", table)
	}
	column := map[string]string{}
	for row := range strings.Lines(rows) {
		if cells := strings.Fields(row); len(cells) > index {
			column[cells[0]] = cells[index]
		}
	}
	return column, nil
}

// checkOldBuildRefusesData tries the old build on a stopped node, after the cluster version has risen.
func (u *upgrade) checkOldBuildRefusesData(n *cluster.Node) {
	n.Binary = u.binaries[oldBuild]
	cluster.WantText(u.t, n.Start(), "unknown format version")
	n.Binary = u.binaries[newBuild]
}

// checkOldBuildCannotJoin must be the last check, because it adds a node that does not run to u.Nodes.
func (u *upgrade) checkOldBuildCannotJoin() {
	members := slices.Clone(u.Nodes)
	joiner, err := u.Add(members[0])
	cluster.Must(u.t, err)
	joiner.Binary = u.binaries[oldBuild]
	cluster.WantText(u.t, joiner.Start(), "unknown wire version")
	for _, n := range members {
		listed, err := n.Members()
		cluster.Must(u.t, err)
		if len(listed) != len(members) {
			u.t.Errorf("after the refusal %s lists the members as %+v", n.Name, listed)
		}
	}
}
