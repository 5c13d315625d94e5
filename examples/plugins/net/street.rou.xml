<!-- A bus line runs along a quiet street, which crosses three busy avenues. -->
<routes>
    <vType id="bus" vClass="bus"/>
    <flow id="bus_east" type="bus" from="WL0" to="L2E" begin="0" end="1080" period="110" personNumber="40" departSpeed="max">
        <stop busStop="eastbound" duration="20"/>
    </flow>
    <flow id="bus_west" type="bus" from="EL2" to="L0W" begin="0" end="1080" period="110" personNumber="40" departSpeed="max">
        <stop busStop="westbound" duration="20"/>
    </flow>
    <flow id="east" from="WL0" to="L2E" begin="0" end="1080" probability="0.04" departLane="best" departSpeed="max"/>
    <flow id="west" from="EL2" to="L0W" begin="0" end="1080" probability="0.04" departLane="best" departSpeed="max"/>
    <flow id="south0" from="N0L0" to="L0S0" begin="0" end="1080" probability="0.25" departLane="best" departSpeed="max"/>
    <flow id="north0" from="S0L0" to="L0N0" begin="0" end="1080" probability="0.2" departLane="best" departSpeed="max"/>
    <flow id="south1" from="N1L1" to="L1S1" begin="0" end="1080" probability="0.25" departLane="best" departSpeed="max"/>
    <flow id="north1" from="S1L1" to="L1N1" begin="0" end="1080" probability="0.2" departLane="best" departSpeed="max"/>
    <flow id="south2" from="N2L2" to="L2S2" begin="0" end="1080" probability="0.25" departLane="best" departSpeed="max"/>
    <flow id="north2" from="S2L2" to="L2N2" begin="0" end="1080" probability="0.2" departLane="best" departSpeed="max"/>
</routes>
