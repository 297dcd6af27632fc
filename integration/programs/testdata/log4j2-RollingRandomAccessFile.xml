<Configuration>
  <Appenders>
    <RollingRandomAccessFile name="file" fileName="${sys:log}" filePattern="${sys:log}.%i">
      <PatternLayout pattern="%msg%n"/>
      <SizeBasedTriggeringPolicy size="${sys:size}"/>
      <DefaultRolloverStrategy max="20"/>
    </RollingRandomAccessFile>
  </Appenders>
  <Loggers>
    <Root level="info"><AppenderRef ref="file"/></Root>
  </Loggers>
</Configuration>
