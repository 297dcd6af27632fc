import java.io.*;
import java.util.*;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.hdfs.*;
import org.apache.hadoop.security.UserGroupInformation;

/**
 * Runs NameNodes and DataNodes on loopback until its input ends.
 * Arguments: DIRECTORY NAMENODES DATANODES [PROPERTY=VALUE ...].
 * It prints the NameNodes' addresses on one line, and then answers each command with a line.
 */
public class MiniHDFS {
  public static void main(String[] args) throws Exception {
    PrintStream answers = System.out;
    System.setOut(System.err);
    try {
      serve(args, answers);
    } catch (Throwable failure) {
      failure.printStackTrace();
    }
    Runtime.getRuntime().halt(0);
  }

  static void serve(String[] args, PrintStream answers) throws Exception {
    int nameNodes = Integer.parseInt(args[1]), dataNodes = Integer.parseInt(args[2]);
    Configuration conf = new HdfsConfiguration();
    for (String property : Arrays.copyOfRange(args, 3, args.length)) {
      String[] pair = property.split("=", 2);
      conf.set(pair[0], pair[1]);
    }
    UserGroupInformation.setConfiguration(conf);
    MiniDFSCluster.Builder builder = new MiniDFSCluster.Builder(conf, new File(args[0])).numDataNodes(dataNodes);
    if (nameNodes > 1) {
      builder.nnTopology(MiniDFSNNTopology.simpleHATopology(nameNodes));
    }
    MiniDFSCluster cluster = builder.build();
    int active = 0;
    if (nameNodes > 1) {
      cluster.transitionToActive(active);
    }
    cluster.waitActive();
    cluster.getFileSystem(active).mkdirs(new Path("/archives"));
    cluster.getFileSystem(active).setPermission(new Path("/archives"), new FsPermission((short) 0777));

    StringJoiner addresses = new StringJoiner(" ");
    for (int i = 0; i < nameNodes; i++) {
      addresses.add("127.0.0.1:" + cluster.getNameNodePort(i));
    }
    answers.println(addresses);

    Deque<MiniDFSCluster.DataNodeProperties> dead = new ArrayDeque<>();
    for (Scanner commands = new Scanner(System.in); commands.hasNextLine();) {
      String answer = "ok";
      switch (commands.nextLine()) {
        case "kill-datanode" -> {
          answer = "127.0.0.1:" + cluster.getDataNodes().get(0).getXferPort();
          dead.add(cluster.stopDataNode(0));
        }
        case "revive-datanodes" -> {
          while (!dead.isEmpty()) {
            cluster.restartDataNode(dead.remove(), true);
          }
          cluster.waitActive();
        }
        case "fail-over" -> {
          cluster.transitionToStandby(active);
          active = (active + 1) % nameNodes;
          cluster.transitionToActive(active);
        }
        default -> throw new IllegalArgumentException("unknown command");
      }
      answers.println(answer);
    }
  }
}
