// Package archives tests archiving from real clusters, through their mounts, to
// a directory, MinIO and HDFS. It has only tests. Two of them take a size:
//
//	go test ./integration/archives -v -timeout 0 -run LeaderDies -archive-size 2GiB
//	go test ./integration/archives -v -timeout 0 -run FetchLittle -lookup-size 10GiB
package archives
