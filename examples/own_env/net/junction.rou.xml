<routes>
    <flow id="main" begin="0" end="400" probability="0.2" from="west" to="east" departSpeed="max"/>
    <flow id="side" begin="0" end="400" probability="0.07" from="south" to="north" departSpeed="max"/>
</routes>
