<?xml version="1.0" encoding="UTF-8"?>

<net version="1.20" junctionCornerDetail="5" limitTurnSpeed="5.50">

    <location netOffset="200.00,150.00" convBoundary="0.00,0.00,1200.00,300.00" origBoundary="-200.00,-150.00,1000.00,150.00" projParameter="!"/>

    <edge id="EL4" from="E" to="L4" priority="-1">
        <lane id="EL4_0" index="0" speed="13.89" length="200.00" shape="1200.00,151.60 1004.00,151.60"/>
    </edge>
    <edge id="L0L1" from="L0" to="L1" priority="-1">
        <lane id="L0L1_0" index="0" speed="13.89" length="200.00" shape="204.00,148.40 392.80,148.40"/>
    </edge>
    <edge id="L0S0" from="L0" to="S0" priority="-1">
        <lane id="L0S0_0" index="0" speed="13.89" length="150.00" shape="198.40,142.80 198.40,0.00"/>
    </edge>
    <edge id="L0W" from="L0" to="W" priority="-1">
        <lane id="L0W_0" index="0" speed="13.89" length="200.00" shape="192.80,151.60 0.00,151.60"/>
    </edge>
    <edge id="L1L0" from="L1" to="L0" priority="-1">
        <lane id="L1L0_0" index="0" speed="13.89" length="200.00" shape="392.80,151.60 204.00,151.60"/>
    </edge>
    <edge id="L1L2" from="L1" to="L2" priority="-1">
        <lane id="L1L2_0" index="0" speed="13.89" length="200.00" shape="404.00,148.40 592.80,148.40"/>
    </edge>
    <edge id="L1S1" from="L1" to="S1" priority="-1">
        <lane id="L1S1_0" index="0" speed="13.89" length="150.00" shape="398.40,142.80 398.40,0.00"/>
    </edge>
    <edge id="L2L1" from="L2" to="L1" priority="-1">
        <lane id="L2L1_0" index="0" speed="13.89" length="200.00" shape="592.80,151.60 404.00,151.60"/>
    </edge>
    <edge id="L2L3" from="L2" to="L3" priority="-1">
        <lane id="L2L3_0" index="0" speed="13.89" length="200.00" shape="604.00,148.40 792.80,148.40"/>
    </edge>
    <edge id="L2S2" from="L2" to="S2" priority="-1">
        <lane id="L2S2_0" index="0" speed="13.89" length="150.00" shape="598.40,142.80 598.40,0.00"/>
    </edge>
    <edge id="L3L2" from="L3" to="L2" priority="-1">
        <lane id="L3L2_0" index="0" speed="13.89" length="200.00" shape="792.80,151.60 604.00,151.60"/>
    </edge>
    <edge id="L3L4" from="L3" to="L4" priority="-1">
        <lane id="L3L4_0" index="0" speed="13.89" length="200.00" shape="804.00,148.40 992.80,148.40"/>
    </edge>
    <edge id="L3S3" from="L3" to="S3" priority="-1">
        <lane id="L3S3_0" index="0" speed="13.89" length="150.00" shape="798.40,142.80 798.40,0.00"/>
    </edge>
    <edge id="L4E" from="L4" to="E" priority="-1">
        <lane id="L4E_0" index="0" speed="13.89" length="200.00" shape="1004.00,148.40 1200.00,148.40"/>
    </edge>
    <edge id="L4L3" from="L4" to="L3" priority="-1">
        <lane id="L4L3_0" index="0" speed="13.89" length="200.00" shape="992.80,151.60 804.00,151.60"/>
    </edge>
    <edge id="L4S4" from="L4" to="S4" priority="-1">
        <lane id="L4S4_0" index="0" speed="13.89" length="150.00" shape="998.40,142.80 998.40,0.00"/>
    </edge>
    <edge id="N0L0" from="N0" to="L0" priority="-1">
        <lane id="N0L0_0" index="0" speed="13.89" length="150.00" shape="198.40,300.00 198.40,157.20"/>
    </edge>
    <edge id="N1L1" from="N1" to="L1" priority="-1">
        <lane id="N1L1_0" index="0" speed="13.89" length="150.00" shape="398.40,300.00 398.40,157.20"/>
    </edge>
    <edge id="N2L2" from="N2" to="L2" priority="-1">
        <lane id="N2L2_0" index="0" speed="13.89" length="150.00" shape="598.40,300.00 598.40,157.20"/>
    </edge>
    <edge id="N3L3" from="N3" to="L3" priority="-1">
        <lane id="N3L3_0" index="0" speed="13.89" length="150.00" shape="798.40,300.00 798.40,157.20"/>
    </edge>
    <edge id="N4L4" from="N4" to="L4" priority="-1">
        <lane id="N4L4_0" index="0" speed="13.89" length="150.00" shape="998.40,300.00 998.40,157.20"/>
    </edge>
    <edge id="WL0" from="W" to="L0" priority="-1">
        <lane id="WL0_0" index="0" speed="13.89" length="200.00" shape="0.00,148.40 192.80,148.40"/>
    </edge>

    <tlLogic id="L0" type="static" programID="0" offset="0">
        <phase duration="23" state="rGG"/>
        <phase duration="3"  state="ryy"/>
        <phase duration="11" state="Grr"/>
        <phase duration="3"  state="yrr"/>
    </tlLogic>
    <tlLogic id="L1" type="static" programID="0" offset="20">
        <phase duration="23" state="rGG"/>
        <phase duration="3"  state="ryy"/>
        <phase duration="11" state="Grr"/>
        <phase duration="3"  state="yrr"/>
    </tlLogic>
    <tlLogic id="L2" type="static" programID="0" offset="0">
        <phase duration="23" state="rGG"/>
        <phase duration="3"  state="ryy"/>
        <phase duration="11" state="Grr"/>
        <phase duration="3"  state="yrr"/>
    </tlLogic>
    <tlLogic id="L3" type="static" programID="0" offset="20">
        <phase duration="23" state="rGG"/>
        <phase duration="3"  state="ryy"/>
        <phase duration="11" state="Grr"/>
        <phase duration="3"  state="yrr"/>
    </tlLogic>
    <tlLogic id="L4" type="static" programID="0" offset="0">
        <phase duration="23" state="rGG"/>
        <phase duration="3"  state="ryy"/>
        <phase duration="11" state="Grr"/>
        <phase duration="3"  state="yrr"/>
    </tlLogic>

    <junction id="E" type="dead_end" x="1200.00" y="150.00" incLanes="L4E_0" intLanes="" shape="1200.00,150.00 1200.00,146.80 1200.00,150.00"/>
    <junction id="L0" type="traffic_light" x="200.00" y="150.00" incLanes="N0L0_0 L1L0_0 WL0_0" intLanes="" shape="196.80,157.20 200.00,157.20 200.44,154.98 201.00,154.20 201.78,153.64 202.78,153.31 204.00,153.20 204.00,146.80 201.78,146.36 201.00,145.80 200.44,145.02 200.11,144.02 200.00,142.80 196.80,142.80 196.36,145.02 195.80,145.80 195.02,146.36 194.02,146.69 192.80,146.80 192.80,153.20 195.02,153.64 195.80,154.20 196.36,154.98 196.69,155.98">
        <request index="0" response="110" foes="110"/>
        <request index="1" response="000" foes="001"/>
        <request index="2" response="000" foes="001"/>
    </junction>
    <junction id="L1" type="traffic_light" x="400.00" y="150.00" incLanes="N1L1_0 L2L1_0 L0L1_0" intLanes="" shape="396.80,157.20 400.00,157.20 400.44,154.98 401.00,154.20 401.78,153.64 402.78,153.31 404.00,153.20 404.00,146.80 401.78,146.36 401.00,145.80 400.44,145.02 400.11,144.02 400.00,142.80 396.80,142.80 396.36,145.02 395.80,145.80 395.02,146.36 394.02,146.69 392.80,146.80 392.80,153.20 395.02,153.64 395.80,154.20 396.36,154.98 396.69,155.98">
        <request index="0" response="110" foes="110"/>
        <request index="1" response="000" foes="001"/>
        <request index="2" response="000" foes="001"/>
    </junction>
    <junction id="L2" type="traffic_light" x="600.00" y="150.00" incLanes="N2L2_0 L3L2_0 L1L2_0" intLanes="" shape="596.80,157.20 600.00,157.20 600.44,154.98 601.00,154.20 601.78,153.64 602.78,153.31 604.00,153.20 604.00,146.80 601.78,146.36 601.00,145.80 600.44,145.02 600.11,144.02 600.00,142.80 596.80,142.80 596.36,145.02 595.80,145.80 595.02,146.36 594.02,146.69 592.80,146.80 592.80,153.20 595.02,153.64 595.80,154.20 596.36,154.98 596.69,155.98">
        <request index="0" response="110" foes="110"/>
        <request index="1" response="000" foes="001"/>
        <request index="2" response="000" foes="001"/>
    </junction>
    <junction id="L3" type="traffic_light" x="800.00" y="150.00" incLanes="N3L3_0 L4L3_0 L2L3_0" intLanes="" shape="796.80,157.20 800.00,157.20 800.44,154.98 801.00,154.20 801.78,153.64 802.78,153.31 804.00,153.20 804.00,146.80 801.78,146.36 801.00,145.80 800.44,145.02 800.11,144.02 800.00,142.80 796.80,142.80 796.36,145.02 795.80,145.80 795.02,146.36 794.02,146.69 792.80,146.80 792.80,153.20 795.02,153.64 795.80,154.20 796.36,154.98 796.69,155.98">
        <request index="0" response="110" foes="110"/>
        <request index="1" response="000" foes="001"/>
        <request index="2" response="000" foes="001"/>
    </junction>
    <junction id="L4" type="traffic_light" x="1000.00" y="150.00" incLanes="N4L4_0 EL4_0 L3L4_0" intLanes="" shape="996.80,157.20 1000.00,157.20 1000.44,154.98 1001.00,154.20 1001.78,153.64 1002.78,153.31 1004.00,153.20 1004.00,146.80 1001.78,146.36 1001.00,145.80 1000.44,145.02 1000.11,144.02 1000.00,142.80 996.80,142.80 996.36,145.02 995.80,145.80 995.02,146.36 994.02,146.69 992.80,146.80 992.80,153.20 995.02,153.64 995.80,154.20 996.36,154.98 996.69,155.98">
        <request index="0" response="110" foes="110"/>
        <request index="1" response="000" foes="001"/>
        <request index="2" response="000" foes="001"/>
    </junction>
    <junction id="N0" type="dead_end" x="200.00" y="300.00" incLanes="" intLanes="" shape="200.00,300.00 196.80,300.00"/>
    <junction id="N1" type="dead_end" x="400.00" y="300.00" incLanes="" intLanes="" shape="400.00,300.00 396.80,300.00"/>
    <junction id="N2" type="dead_end" x="600.00" y="300.00" incLanes="" intLanes="" shape="600.00,300.00 596.80,300.00"/>
    <junction id="N3" type="dead_end" x="800.00" y="300.00" incLanes="" intLanes="" shape="800.00,300.00 796.80,300.00"/>
    <junction id="N4" type="dead_end" x="1000.00" y="300.00" incLanes="" intLanes="" shape="1000.00,300.00 996.80,300.00"/>
    <junction id="S0" type="dead_end" x="200.00" y="0.00" incLanes="L0S0_0" intLanes="" shape="196.80,0.00 200.00,0.00"/>
    <junction id="S1" type="dead_end" x="400.00" y="0.00" incLanes="L1S1_0" intLanes="" shape="396.80,0.00 400.00,0.00"/>
    <junction id="S2" type="dead_end" x="600.00" y="0.00" incLanes="L2S2_0" intLanes="" shape="596.80,0.00 600.00,0.00"/>
    <junction id="S3" type="dead_end" x="800.00" y="0.00" incLanes="L3S3_0" intLanes="" shape="796.80,0.00 800.00,0.00"/>
    <junction id="S4" type="dead_end" x="1000.00" y="0.00" incLanes="L4S4_0" intLanes="" shape="996.80,0.00 1000.00,0.00"/>
    <junction id="W" type="dead_end" x="0.00" y="150.00" incLanes="L0W_0" intLanes="" shape="0.00,150.00 0.00,153.20 0.00,150.00"/>

    <connection from="EL4" to="L4L3" fromLane="0" toLane="0" tl="L4" linkIndex="1" dir="s" state="O"/>
    <connection from="L0L1" to="L1L2" fromLane="0" toLane="0" tl="L1" linkIndex="2" dir="s" state="O"/>
    <connection from="L1L0" to="L0W" fromLane="0" toLane="0" tl="L0" linkIndex="1" dir="s" state="O"/>
    <connection from="L1L2" to="L2L3" fromLane="0" toLane="0" tl="L2" linkIndex="2" dir="s" state="O"/>
    <connection from="L2L1" to="L1L0" fromLane="0" toLane="0" tl="L1" linkIndex="1" dir="s" state="O"/>
    <connection from="L2L3" to="L3L4" fromLane="0" toLane="0" tl="L3" linkIndex="2" dir="s" state="O"/>
    <connection from="L3L2" to="L2L1" fromLane="0" toLane="0" tl="L2" linkIndex="1" dir="s" state="O"/>
    <connection from="L3L4" to="L4E" fromLane="0" toLane="0" tl="L4" linkIndex="2" dir="s" state="O"/>
    <connection from="L4L3" to="L3L2" fromLane="0" toLane="0" tl="L3" linkIndex="1" dir="s" state="O"/>
    <connection from="N0L0" to="L0S0" fromLane="0" toLane="0" tl="L0" linkIndex="0" dir="s" state="o"/>
    <connection from="N1L1" to="L1S1" fromLane="0" toLane="0" tl="L1" linkIndex="0" dir="s" state="o"/>
    <connection from="N2L2" to="L2S2" fromLane="0" toLane="0" tl="L2" linkIndex="0" dir="s" state="o"/>
    <connection from="N3L3" to="L3S3" fromLane="0" toLane="0" tl="L3" linkIndex="0" dir="s" state="o"/>
    <connection from="N4L4" to="L4S4" fromLane="0" toLane="0" tl="L4" linkIndex="0" dir="s" state="o"/>
    <connection from="WL0" to="L0L1" fromLane="0" toLane="0" tl="L0" linkIndex="2" dir="s" state="O"/>

</net>
