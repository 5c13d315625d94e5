<routes>
    <flow id="east" from="WL0" to="L4E" begin="0" end="600" probability="0.13" departSpeed="max"/>
    <flow id="west" from="EL4" to="L0W" begin="0" end="600" probability="0.11" departSpeed="max"/>
    <flow id="side0" from="N0L0" to="L0S0" begin="0" end="600" probability="0.06" departSpeed="max"/>
    <flow id="side1" from="N1L1" to="L1S1" begin="0" end="600" probability="0.04" departSpeed="max"/>
    <flow id="side2" from="N2L2" to="L2S2" begin="0" end="600" probability="0.07" departSpeed="max"/>
    <flow id="side3" from="N3L3" to="L3S3" begin="0" end="600" probability="0.04" departSpeed="max"/>
    <flow id="side4" from="N4L4" to="L4S4" begin="0" end="600" probability="0.06" departSpeed="max"/>
</routes>
